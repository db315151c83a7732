"""The entry point of the `sk-hh` command."""

import sys

from hh_core.cli import run_app


def main() -> None:
    run_app("sk_hh.portfolio.cli" if sys.argv[1:2] == ["run"] else "sk_hh.cli", "sk-hh")


if __name__ == "__main__":
    main()
