"""The options for a command's HTML report, and the writing of it."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from simduct.cli.options import option
from simduct.cli.output import Answer
from simduct.core.errors import InputError, MissingExtraError
from simduct.draw.stage import require_view
from simduct.io.files import require_suffix
from simduct.io.ownership import require_replaceable
from simduct.view.report import Sections, write_report


def report_file(*names: str) -> Path:
    """Return the default path of the report for a command that has no output folder."""
    words = (re.sub(r"\W+", "-", Path(name).name.replace(".py", "")).strip("-") for name in names)
    folder = os.environ.get("SIMDUCT_REPORT_DIR") or "simduct-reports"
    return Path(folder, f"{'-'.join(words)[:60]}.html")


@dataclass(frozen=True)
class ReportOptions:
    """The options --report and --no-report. A method's `usual` is the report's default path."""

    report: Annotated[Path | None, option("Where to write the HTML report.")] = None
    no_report: Annotated[bool, option("Write no report.", "--no-report")] = False

    def require_replaceable(self, usual: Path) -> None:
        """Raise before the command's work if its report would take the place of a user's file."""
        if not self.no_report:
            file = self.report or usual
            require_replaceable(file, "report", "give --report another file")
            require_suffix(file, "an HTML page", (".html", ".htm", ""))

    def add(
        self,
        answer: Answer,
        usual: Path,
        title: str,
        subject: str,
        sections: Callable[[], Sections],
    ) -> None:
        """Write the report, which opens with what the command prints, and name it in the answer.

        If it cannot be written, the answer says so and the command still succeeds.
        """
        if self.no_report:
            return
        file = self.report or usual
        try:
            require_view("A report")
            self.require_replaceable(usual)
            write_report(file, title, subject, {"Result": answer.shown, **sections()})
        except (InputError, MissingExtraError, OSError) as error:
            answer.data["report"] = None
            answer.shown.append(f"There is no report. {error}")
        else:
            answer.data["report"] = str(file)
            answer.shown.append(f"The report is {file}")
