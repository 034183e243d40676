"""`python -m nfs_lightning` is the same as `nfs`."""

from nfs_lightning.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
