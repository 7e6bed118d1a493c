"""Turns a record into headings, tables and sentences, which the terminal and the log each draw their own way."""

from klab.records import Record
from klab.views import ab, bench, profile, tune, verify
from klab.views.blocks import Block

_VIEWS = {"verify": verify.view, "bench": bench.view, "ab": ab.view, "profile": profile.view, "tune": tune.view}


def view(record: Record) -> list[Block]:
    return _VIEWS[record.command](record)
