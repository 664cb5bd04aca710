"""`python -m evalr_tracing` is the `evalr-tracing` command."""

from evalr_tracing.cli import main

if __name__ == "__main__":
    main()
