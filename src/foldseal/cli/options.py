"""The arguments and options that several commands share, and the panels of the help.

The aliases are assignments, since Typer does not resolve a `type` statement.
"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from foldseal.reports import ReportFormat

SPLIT_PANEL = "Split"
COLUMNS_PANEL = "Columns"
LABEL_PANEL = "Label"
CHECKS_PANEL = "Checks"
PROGRAM_PANEL = "Program"
SCORING_PANEL = "Scoring"
SUBMISSIONS_PANEL = "Submissions"
GIT_PANEL = "Git"
DESTINATION_PANEL = "Destination"
PINS_PANEL = "Plan and pins"
PARSING_PANEL = "Parsing"
REPORT_PANEL = "Report"

DEFAULT_DIRECTORY_HELP = "By default BOOK_PROJECT_ARTIFACT_DIR, else the current directory."
_TABLE_HELP = "CSV, Parquet, Feather, JSON Lines or .xlsx, or a directory of Parquet files."

OptionalDirectory = Annotated[
    str | None,
    Argument(metavar="[DIR]", description=f"A frozen directory. {DEFAULT_DIRECTORY_HELP}"),
]
Directory = Annotated[str, Argument(metavar="DIR", description="A frozen directory.")]
Table = Annotated[str, Argument(metavar="TABLE", description=_TABLE_HELP)]
OptionalTable = Annotated[str | None, Argument(metavar="[TABLE]", description=_TABLE_HELP)]
SplitColumn = Annotated[
    str | None,
    Option(
        "--split",
        metavar="COL",
        description="The column of sides: train, validation or test.",
        rich_help_panel=SPLIT_PANEL,
    ),
]
TrainFile = Annotated[
    str | None,
    Option(
        "--train",
        metavar="FILE",
        description="The train table, instead of TABLE.",
        rich_help_panel=SPLIT_PANEL,
    ),
]
ValidationFile = Annotated[
    str | None,
    Option(
        "--validation",
        metavar="FILE",
        description="The validation table. Requires --train.",
        rich_help_panel=SPLIT_PANEL,
    ),
]
TestFile = Annotated[
    str | None,
    Option(
        "--test",
        metavar="FILE",
        description="The test table. Requires --train.",
        rich_help_panel=SPLIT_PANEL,
    ),
]
IdColumns = Annotated[
    list[str] | None,
    Option(
        "--id",
        metavar="COL",
        description="A column of the key. Repeatable.",
        rich_help_panel=COLUMNS_PANEL,
    ),
]
ExactIds = Annotated[
    bool,
    Option(
        "--exact-ids",
        description="Treat ids such as 17 and 17.0, or A and a, as distinct.",
        rich_help_panel=COLUMNS_PANEL,
    ),
]
TimeColumns = Annotated[
    list[str] | None,
    Option(
        "--time",
        metavar="COL",
        description="The column of prediction times. Repeat for a time in two columns.",
        rich_help_panel=COLUMNS_PANEL,
    ),
]
LabelColumn = Annotated[
    str | None,
    Option(
        "--label",
        metavar="COL",
        description="The label column.",
        rich_help_panel=COLUMNS_PANEL,
    ),
]
LabelTimeColumn = Annotated[
    str | None,
    Option(
        "--label-time",
        metavar="COL",
        description="The column of times at which labels become known.",
        rich_help_panel=COLUMNS_PANEL,
    ),
]
GroupColumns = Annotated[
    list[str] | None,
    Option(
        "--group",
        metavar="COL",
        description="A column of group ids. Repeatable.",
        rich_help_panel=COLUMNS_PANEL,
    ),
]
GroupPatterns = Annotated[
    list[str] | None,
    Option(
        "--group-pattern",
        metavar="COL:REGEX",
        description="A group that is the first capture in a column. Repeatable.",
        rich_help_panel=COLUMNS_PANEL,
    ),
]
IgnoredColumns = Annotated[
    list[str] | None,
    Option(
        "--allow-column",
        metavar="NAME",
        description="Exclude this column from the checks. Repeatable.",
        rich_help_panel=CHECKS_PANEL,
    ),
]
Encoding = Annotated[
    str | None,
    Option(
        "--encoding",
        metavar="NAME",
        description="The encoding of text files, if not UTF-8.",
        rich_help_panel=PARSING_PANEL,
    ),
]
DateFormat = Annotated[
    str | None,
    Option(
        "--date-format",
        metavar="FORMAT",
        description="The format of the times, such as %d/%m/%Y.",
        rich_help_panel=PARSING_PANEL,
    ),
]
TimeUnit = Annotated[
    str | None,
    Option(
        "--time-unit",
        metavar="UNIT",
        description="The unit of numeric times: s, ms, us, ns or step.",
        rich_help_panel=PARSING_PANEL,
    ),
]
Sheet = Annotated[
    str | None,
    Option(
        "--sheet",
        metavar="NAME",
        description="The workbook's sheet.",
        rich_help_panel=PARSING_PANEL,
    ),
]
NoHeader = Annotated[
    bool,
    Option(
        "--no-header",
        description="The first row is data. Columns are named #1, #2 and so on.",
        rich_help_panel=PARSING_PANEL,
    ),
]
MissingValues = Annotated[
    list[str] | None,
    Option(
        "--missing-value",
        metavar="TOKEN",
        description="Read this token as missing. Repeatable.",
        rich_help_panel=PARSING_PANEL,
    ),
]
PlanName = Annotated[
    str | None,
    Option(
        "--plan",
        metavar="NAME",
        description="The stored plan that --policy-sha256 and --fold-sha256 pin.",
        rich_help_panel=PINS_PANEL,
    ),
]
Policy = Annotated[
    str | None,
    Option(
        "--policy",
        metavar="FILE",
        description="A policy file, or an example's name.",
        rich_help_panel=PINS_PANEL,
    ),
]
ContractHash = Annotated[
    str | None,
    Option(
        "--contract-sha256",
        metavar="HASH",
        description="Pin the contract.",
        rich_help_panel=PINS_PANEL,
    ),
]
PolicyHash = Annotated[
    str | None,
    Option(
        "--policy-sha256", metavar="HASH", description="Pin the policy.", rich_help_panel=PINS_PANEL
    ),
]
FoldHash = Annotated[
    str | None,
    Option(
        "--fold-sha256",
        metavar="HASH",
        description="Pin the fold file.",
        rich_help_panel=PINS_PANEL,
    ),
]
AllowedColumns = Annotated[
    list[str] | None,
    Option(
        "--allow-column",
        metavar="NAME",
        description="Accept an extra column in the manifest or test keys. Repeatable.",
        rich_help_panel=CHECKS_PANEL,
    ),
]
MinLabelDays = Annotated[
    float | None,
    Option(
        "--min-label-days",
        metavar="N",
        description="The minimum label span in days, if the contract states none.",
        rich_help_panel=CHECKS_PANEL,
    ),
]
FormatOption = Annotated[
    ReportFormat,
    Option(
        "--format",
        metavar="NAME",
        description=f"The report's format: {', '.join(ReportFormat)}.",
        case_sensitive=False,
        rich_help_panel=REPORT_PANEL,
    ),
]
Verbose = Annotated[
    bool,
    Option(
        "--verbose",
        description="Show every check, note, statistic and hash.",
        rich_help_panel=REPORT_PANEL,
    ),
]
ReportFile = Annotated[
    Path | None,
    Option(
        "--output",
        metavar="FILE",
        description="Write the report to this file; - is standard output.",
        readable=False,
        rich_help_panel=REPORT_PANEL,
    ),
]
