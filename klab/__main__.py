import gc
import sys


def main() -> None:
    gc.set_threshold(100_000)  # a short command is mostly imports, which leave little garbage to look for
    try:
        from klab.cli import app  # inside the try, since Ctrl-C may come while it loads

        app.main()
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()  # nor need Python look for any as it exits


if __name__ == "__main__":
    main()
