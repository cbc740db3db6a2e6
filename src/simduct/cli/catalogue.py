"""`simduct list`."""

from simduct.cli.output import Json, answering, table
from simduct.engine.naming import PROBLEMS
from simduct.live.scenario import as_task
from simduct.tasks import LIVE, summary


def list_tasks(as_json: Json = False) -> None:
    """Show the tasks in the catalogue."""
    with answering(as_json) as answer:
        answer.data["tasks"] = [
            {
                "id": name,
                "summary": summary(name),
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
                "summary": summary(name),
                "models": ["live"],
                "actions": list(task.actions),
                "observations": list(task.observations),
                "period": None,
                "horizon": task.horizon,
            }
            for name, task in zip(LIVE, map(as_task, LIVE), strict=True)
        ]
        rows = ([t["id"], ", ".join(t["models"]), t["summary"]] for t in answer.data["tasks"])
        answer.shown = [table(dict.fromkeys(["ID", "Models", "Task"], "left"), rows)]
