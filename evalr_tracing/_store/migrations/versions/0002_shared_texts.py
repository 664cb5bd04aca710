"""Store repeated text once, and enforce `max_store_size`. No existing row changes."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "evalr_texts",
        sa.Column("root", sa.Text, primary_key=True),
        sa.Column("digest", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("time", sa.BigInteger, nullable=False),
        sa.Column("content", sa.Text, nullable=False),
    )
    op.create_table(
        "evalr_limits",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("value", sa.BigInteger, nullable=False),
    )
    op.add_column("evalr_cases", sa.Column("size", sa.Integer))
    op.add_column("evalr_cases", sa.Column("is_temporary", sa.Boolean))
    if op.get_bind().dialect.name == "sqlite":
        op.create_index("evalr_scores_reasons", "evalr_scores", ["time", "reason"])
