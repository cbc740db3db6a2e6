"""The command `simduct watch`."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

from simduct.check.replay import incident_shots
from simduct.cli.data import HistoryOptions
from simduct.cli.options import TARGET_OR_RUN, Model, Overwrite, Seed, option
from simduct.cli.output import Json, answering
from simduct.cli.permissions import Permissions
from simduct.cli.replay import Trust
from simduct.cli.workers import WorkerOptions
from simduct.core.errors import InputError, log, require_count, suggest
from simduct.draw.stage import require_view
from simduct.faults.incidents import load_incident
from simduct.io.files import prepare_output
from simduct.learn.evaluation.held_out import description, for_showing
from simduct.learn.players import IDLE, choose_player, default_player, seen_by_player
from simduct.learn.requirements.plan import Plan
from simduct.learn.seeds import evaluation_seed
from simduct.learn.watching import open_watched, value_map
from simduct.targets.finding import target_or_run
from simduct.targets.simulated import require_simulated
from simduct.targets.target import Target
from simduct.view.keyboard import Driver
from simduct.view.snapshots import Feed, played

MOST_TILES = 64

_PANELS = ("signals", "rewards", "value")
_LONGEST_FILM = 10_000  # Steps, unless more are asked for.


def command(
    *,
    target: Annotated[
        str, typer.Argument(help=f"{TARGET_OR_RUN} It may also be an incident file.")
    ],
    policy: Annotated[
        str | None,
        option(
            'The policy that plays: a run, "scripted" or "random"; or "idle", to control it '
            "by keyboard alone."
        ),
    ] = None,
    out: Annotated[Path | None, option("Write a .gif or .mp4 file, and open no window.")] = None,
    every: Annotated[int, option("Show only every n-th step.", min=1)] = 1,
    episodes: Annotated[
        int | None, option("Stop after this many episodes. With --out, the default is 1.", min=1)
    ] = None,
    steps: Annotated[int | None, option("Stop after this many steps.", min=1)] = None,
    fps: Annotated[
        float | None, option("The number of frames a second.", min=0.25, max=1000)
    ] = None,
    tiles: Annotated[int, option("The number of instances to show side by side.")] = 1,
    panels: Annotated[
        str | None, option('The panels to show: some of "signals,rewards,value", or "none".')
    ] = None,
    axes: Annotated[
        str, option("The two observations on the axes of the value map.", metavar="X,Y")
    ] = "",
    case: Annotated[
        str | None, option("Play this test case of the problem.", metavar="NAME")
    ] = None,
    at: Annotated[
        list[str] | None,
        option(
            'A value in the case, as in "inductance=38 uH", or its distance from nominal, as in '
            "inductance=-20%. Repeat it for more.",
            metavar="NAME=VALUE",
        ),
    ] = None,
    seed: Seed = 0,
    model: Model = None,
    source: Annotated[
        str | None,
        option("Play an incident on this target, in place of the one that it names.", "--target"),
    ] = None,
    trust: Trust = False,
    overwrite: Overwrite = False,
    permissions: Permissions,
    workers: WorkerOptions,
    history: HistoryOptions,
    as_json: Json = False,
) -> None:
    """Watch a task, a policy, a test case or an incident: in a window, or as a film."""
    with answering(as_json) as answer, ExitStack() as stack:
        require_view("Watching")
        from simduct.view import player, video
        from simduct.view.screen import Screen

        require_count("--tiles", tiles, MOST_TILES)
        shown = _PANELS if panels is None else [] if panels == "none" else _listed(panels)
        for panel in set(shown) - set(_PANELS):
            raise InputError(f'There is no panel "{panel}". {suggest(panel, _PANELS)}')
        if at and not case:
            raise InputError("--at sets a value in a test case. Add --case NAME.")
        if out:
            video.require_writable(out)
            prepare_output(out, "film", overwrite=overwrite)

        values = driver = None
        take: Callable[[int], Feed]
        if target.lower().endswith(".json"):
            if policy or tiles > 1 or axes or case:
                raise InputError("An incident plays its own actions, on one tile.")
            stage, shots = incident_shots(load_incident(Path(target)), source, model, trust=trust)
            if not shots[-1].ending:
                log.warning("simduct: this time there is no fault. `simduct replay` tells more.")
            terms, take = list(shots[-1].terms), lambda _: ([shot] for shot in shots)
        else:
            if source:
                raise InputError("--target goes with an incident.")
            found, run = target_or_run(target, model, **vars(workers))
            found = permissions.apply_to(history.apply_to(found))
            first, name = evaluation_seed(seed), policy or str(run or default_player(found))
            if found.watches_held_out and (seen := seen_by_player(name)):
                found = for_showing(found, seen)
                if found.scored and not found.scored.held_out:
                    log.warning("simduct: %s", description(found.scored.as_json()))
            envs, stage = open_watched(_in_case(found, case, at or []) if case else found, tiles)
            stack.enter_context(closing(envs))
            play = choose_player(found, name, envs, first)
            try:
                values = value_map(found, play, _listed(axes)) if "value" in shown else None
            except InputError:
                if panels or axes:
                    raise
            driver = Driver(play, envs.single_action_space, alone=name == IDLE and not out)
            terms = list(found.reward_names)
            if out and not steps:
                episodes, steps = episodes or 1, None if stage.horizon else _LONGEST_FILM

            def take(resets: int) -> Feed:
                assert driver
                start, live = first + resets * tiles, found.has_signals
                feed = played(envs, driver, start, every if out else 1, live=live)
                return player.limited(feed, episodes, steps)

        screen, fps = Screen(stage, terms, tiles, shown, values), fps or stage.fps
        if out:
            frames = video.write_video(out, player.frames_of(screen, take(0), every), fps)
            answer.data = {"out": str(out), "frames": frames, "fps": fps}
            answer.shown = [f"Wrote {frames:,} frames to {out}"]
        else:
            answer.data = {"steps": player.show(screen, take, fps, every, driver)}


def _in_case(target: Target, case: str, values: list[str]) -> Target:
    plan, point = Plan(require_simulated(target)), {}
    for each in values:
        name, equals, value = each.partition("=")
        if not equals:
            raise InputError(f'--at takes NAME=VALUE, such as "inductance=38 uH", not "{each}".')
        point[name.strip()] = value.strip()
    return plan.target_at(plan.case_named(case), point)


def _listed(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]
