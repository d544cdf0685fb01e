"""Options that several commands take."""

import argparse
from collections.abc import Callable


def whole_number(smallest: int, largest: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and smallest <= int(text) <= largest):
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {smallest} to {largest}")
        return int(text)

    return parse


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", type=whole_number(0, 255), metavar="N", help="the NPU or GPU to use, counted from 0"
    )
