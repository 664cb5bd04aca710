"""Deterministic sampling: every process makes the same decision for a key."""

from hashlib import sha256

DEFAULT_SALT = "evalr-online"


def split_bucket(key: str, salt: str = DEFAULT_SALT) -> float:
    """Hash `key` uniformly to [0, 1). It is sampled when its bucket is below the rate."""
    digest = sha256(f"{salt}\0{key}".encode(errors="surrogatepass")).digest()
    # The largest digests round to 1.0, which a rate of 1 would exclude.
    return min(int.from_bytes(digest[:8]) / 2**64, 1 - 2**-53)
