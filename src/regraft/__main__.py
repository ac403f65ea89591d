import sys


def main() -> None:
    # An agent waits for its hook, which cannot afford to load the command line.
    if sys.argv[1:2] == ["hook"] and {"-h", "--help"}.isdisjoint(sys.argv):
        from regraft import hook

        hook.main(sys.argv[2:])
    else:
        from regraft.ui.cli import main as cli

        cli.main()


if __name__ == "__main__":
    main()
