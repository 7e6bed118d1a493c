import sys


def main() -> None:
    try:
        from klab.cli import app  # inside the try, since Ctrl-C may come while it loads

        app.main()
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
