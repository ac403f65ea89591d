"""The entry point of the `regraft` command."""

import sys


def main() -> None:
    # An agent waits for its hook, so `regraft hook` must not load the slow command line.
    if sys.argv[1:2] == ["hook"] and {"-h", "--help"}.isdisjoint(sys.argv):
        from regraft import hook

        hook.main(sys.argv[2:])
    else:
        from regraft.ui.cli import main as cli

        cli.main()


if __name__ == "__main__":
    main()
