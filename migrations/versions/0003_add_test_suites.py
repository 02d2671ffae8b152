"""Add test suites"""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "suites",
        sa.Column("model", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("dataset", sa.String(), nullable=False),
        sa.Column("baseline", sa.Integer(), nullable=False),
        sa.Column("max_tokens", sa.Integer(), nullable=False),
        sa.Column("version", sa.String(), nullable=False),
        sa.Column("required_by", sa.JSON(), nullable=False),
        sa.Column("author", sa.String(), nullable=True),
        sa.Column("changed_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["model"], ["models.name"], name="fk_suites_model"),
        sa.ForeignKeyConstraint(["dataset"], ["datasets.id"], name="fk_suites_dataset"),
        sa.PrimaryKeyConstraint("model", "name", name="pk_suites"),
    )
    op.create_table(
        "suite_results",
        sa.Column("model", sa.String(), nullable=False),
        sa.Column("origin", sa.Integer(), nullable=False),
        sa.Column("suite", sa.String(), nullable=False),
        sa.Column("version", sa.String(), nullable=False),
        sa.Column("job", sa.String(), nullable=False),
        sa.Column("failed", sa.Integer(), nullable=False),
        sa.Column("report", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["model"], ["models.name"], name="fk_suite_results_model"),
        sa.ForeignKeyConstraint(["job"], ["jobs.id"], name="fk_suite_results_job"),
        sa.PrimaryKeyConstraint("model", "origin", "suite", "version", name="pk_suite_results"),
    )
