"""Reads a Parquet file as the examples that JSON would give. Needs the parquet extra."""

from __future__ import annotations

import base64
import datetime
import decimal
import math
import re
from collections import Counter
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

_MAX_VALUES = 10_000_000
_MAX_UNPACKED_MIB = 1024
_TOO_LARGE = (
    f"may hold {_MAX_VALUES:,} values and unpack to {_MAX_UNPACKED_MIB:,} MiB at most. "
    "Save fewer rows or columns"
)
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


def read_parquet(path: Path, as_released: bool = False) -> list[Any]:
    with path.open("rb") as file:
        try:
            parquet = pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)
            _check_declared_size(parquet.metadata)
            table = _table(parquet)
        except (pa.ArrowException, OSError) as error:
            cause = str(error).partition("\n")[0]
            raise ValueError(f"cannot be read as Parquet: {cause}") from None
    columns = [_values(name, table[name], as_released) for name in table.column_names]
    return [dict(zip(table.column_names, row, strict=True)) for row in zip(*columns, strict=True)]


def _check_declared_size(metadata: Any) -> None:
    """A file of a few kilobytes can hold a billion equal rows."""
    groups = [metadata.row_group(place) for place in range(metadata.num_row_groups)]
    chunks = [group.column(place) for group in groups for place in range(group.num_columns)]
    values = sum(chunk.num_values for chunk in chunks)
    size = sum(chunk.total_uncompressed_size for chunk in chunks)
    if values > _MAX_VALUES or size > _MAX_UNPACKED_MIB * 2**20:
        raise ValueError(_TOO_LARGE)


def _table(parquet: Any) -> Any:
    """Measured as it is read, since the declared size counts a repeated text only once."""
    names, batches, size = _column_names(parquet.schema_arrow), [], 0
    for batch in parquet.iter_batches(batch_size=256, use_threads=False):
        if (size := size + batch.nbytes) > _MAX_UNPACKED_MIB * 2**20:
            raise ValueError(_TOO_LARGE)
        batches.append(batch)
    return pa.Table.from_batches(batches, parquet.schema_arrow).select(names)


def _column_names(schema: Any) -> list[str]:
    for name, count in Counter(schema.names).items():
        if count > 1:
            raise ValueError(f"two columns are named {name!r}")
    return [name for name in schema.names if not _PANDAS_INDEX.fullmatch(name)]


def _values(name: str, column: Any, as_released: bool) -> list[Any]:
    # By way of its shortest text, a float32 is the 0.1 that was written, and not 0.10000000149.
    steps = [pa.float32()] if as_released else [pa.string(), pa.float64()]
    decimals = "" if as_released else "f"  # By default, a decimal may be written as 0E-8.
    try:
        for kind in [_retyped(column.type, step) for step in steps]:
            column = column.cast(kind, safe=False)
        return [_as_json(value, decimals) for value in column.to_pylist(maps_as_pydicts="strict")]
    except (pa.ArrowException, KeyError, OverflowError, ValueError) as error:
        raise ValueError(f"column {name!r}: {error}") from None


def _retyped(kind: Any, float32: Any) -> Any:
    """With another type for each float32 in it, and with no nanoseconds, which Python lacks."""
    if pa.types.is_struct(kind):
        return pa.struct([each.with_type(_retyped(each.type, float32)) for each in kind])
    if pa.types.is_map(kind):
        return pa.map_(_retyped(kind.key_type, float32), _retyped(kind.item_type, float32))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.large_list(_retyped(kind.value_type, float32))
    if pa.types.is_float32(kind):
        return float32
    if getattr(kind, "unit", None) != "ns":
        return kind
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    return pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us")


def _as_json(value: object, decimals: str) -> Any:
    match value:
        case float() if math.isnan(value):  # pandas' mark for a missing value.
            return None
        case None | str() | int() | float():
            return value
        case list():
            return [_as_json(item, decimals) for item in value]
        case dict():
            return {
                str(_as_json(key, decimals)): _as_json(item, decimals)
                for key, item in value.items()
            }
        case bytes():
            return base64.b64encode(value).decode()
        case datetime.date() | datetime.time():
            return value.isoformat()
        case datetime.timedelta():
            return value.total_seconds()
        case decimal.Decimal():
            return format(value, decimals)
        case _:  # UUIDs.
            return str(value)
