"""The command `simduct list`."""

from simduct.cli.output import Json, answering, table
from simduct.core.catalogue import LIVE_TASKS, PROBLEMS
from simduct.live.definition.task import as_task


def command(as_json: Json = False) -> None:
    """Show the tasks in the catalogue."""
    with answering(as_json) as answer:
        answer.data["tasks"] = [
            {
                "id": name,
                "summary": PROBLEMS.summary(name),
                "models": list(problem.models),
                "actions": list(problem.task.actions),
                "observations": list(problem.task.observations),
                "period": problem.task.period,
                "horizon": problem.task.horizon,
            }
            for name, problem in PROBLEMS.items()
        ]
        answer.data["tasks"] += [
            {
                "id": name,
                "summary": LIVE_TASKS.summary(name),
                "models": ["live"],
                "actions": list(task.actions),
                "observations": list(task.observations),
                "period": None,
                "horizon": task.horizon,
            }
            for name, task in zip(LIVE_TASKS, map(as_task, LIVE_TASKS), strict=True)
        ]
        rows = ([t["id"], ", ".join(t["models"]), t["summary"]] for t in answer.data["tasks"])
        answer.shown = [table(dict.fromkeys(["ID", "Models", "Task"], "left"), rows)]
