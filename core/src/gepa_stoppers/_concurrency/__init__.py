"""Waiting, waking and cancelling, across threads and on both asyncio and trio."""
