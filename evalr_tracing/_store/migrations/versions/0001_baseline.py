"""The first format. New stores are created from `schema`, so no migration starts before it."""

revision = "0001"
down_revision = None


def upgrade() -> None:
    pass
