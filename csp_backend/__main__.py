"""The entry point of the `csp-backend` command."""

from hh_core.cli import run_app


def main() -> None:
    run_app("csp_backend.cli", "csp-backend")


if __name__ == "__main__":
    main()
