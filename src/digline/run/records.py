"""The base of every record that is stored in a file or sent to another process.

A record's fields are its stored keys, in their stored order, and a key at its default is left out. So a
change to a field is a change to the file format: see `store/format.py`. Copy a record with
`msgspec.structs.replace`.
"""

import sys
from typing import Annotated, ClassVar

from msgspec import Meta, Struct

Number = int | Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
"""A finite number. A stored `1` is read as an int, so that it is not written back as `1.0`."""


class Record(Struct, omit_defaults=True, forbid_unknown_fields=True):
    pass


class PartlyCompared(Record):
    """A record with stored fields that make no difference to whether two of them are equal."""

    UNCOMPARED: ClassVar[tuple[str, ...]] = ()

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return False
        for name in self.__struct_fields__:
            if getattr(self, name) != getattr(other, name) and name not in self.UNCOMPARED:
                return False
        return True

    def __ne__(self, other: object) -> bool:
        # A `Struct` has its own, which would compare every field.
        return not self == other
