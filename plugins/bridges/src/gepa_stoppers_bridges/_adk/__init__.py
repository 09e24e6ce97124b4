"""The parts of the bridges to Google ADK."""
