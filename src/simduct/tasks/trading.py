"""Hold a position in a market, on paper, and be rewarded when each trade closes.

A position is a share of a fixed capital, and profits are in units of that capital. Trading
ends when the capital is lost.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

import simduct as sd
from simduct import live

Floats = NDArray[Any]

CALMEST = 1e-4  # The least volatility that a profit is divided by.
LONGEST_TRADE = 50  # Bars. One that lasts longer is settled, sized anew, and goes on.
MOMENTUM = 8  # Bars, whose sum a planted pattern follows.
ACCOUNT = "held turnover units mark scale profit score peak drawdown exposure age opened bar_time"
CLOSING = "closed closed_score closed_drawdown closed_exposure closed_since"


def account(
    time: Floats,
    open: Floats,
    close: Floats,
    volatility: Floats,
    position: Floats,
    last_step: Floats,
    held: Floats,
    units: Floats,
    mark: Floats,
    scale: Floats,
    profit: Floats,
    score: Floats,
    peak: Floats,
    drawdown: Floats,
    exposure: Floats,
    age: Floats,
    opened: Floats,
    bar_time: Floats,
    *,
    cost: float,
    loss_limit: float,
) -> dict[str, Floats]:
    """Fill the last decision at this bar's open, and value the holding at its close.

    A trade's score is its profit, bar by bar in units of the volatility that was known before.
    At the close at which the loss reaches its limit, the holding is sold.
    """
    wanted = np.where((position == held) & (age > 0), units, position / open)
    exits = (held != 0) & (position * held <= 0)
    leaves = exits.astype(float)
    stays, toll = 1 - leaves, cost * open
    ending = units * (open - mark) - toll * np.abs(units) * leaves
    going = wanted * (close - open) - toll * np.abs(wanted - units * stays)
    worth = np.abs(wanted) * close
    turnover, kept, at_open = np.abs(wanted - units) * open, position, profit + ending
    ruined, invested = (profit := at_open + going) <= -loss_limit, position != 0
    due = (new_age := age * stays + invested) >= LONGEST_TRADE
    if np.count_nonzero(final := last_step | ruined):  # Rare, so other bars skip the work.
        going -= cost * worth * final
        profit, due = at_open + going, due | (final & invested)
        kept, wanted = np.where(ruined, 0, position), np.where(ruined, 0, wanted)
    old = score + ending / scale
    old_drawdown = np.maximum(drawdown, peak - old)

    new = old * stays + going / scale
    new_peak = np.maximum(peak * stays, new)
    new_drawdown = np.maximum(drawdown * stays, new_peak - new)
    new_exposure, closed = exposure * stays + worth, exits | due
    lasts = 1 - (settles := due.astype(float))
    return {
        "held": kept,
        "turnover": turnover,
        "units": wanted,
        "mark": close,
        "scale": np.fmax(volatility, CALMEST),
        "profit": profit,
        "score": new * lasts,
        "peak": new_peak * lasts,
        "drawdown": new_drawdown * lasts,
        "exposure": new_exposure * lasts,
        "age": new_age * lasts,
        # When the trade's first decision was made: the last bar's, if that one has just begun it.
        "opened": np.where(invested, np.where(closed, bar_time, opened), time),
        "bar_time": time,
        "closed": closed,
        "closed_score": old * leaves + new * settles,
        "closed_drawdown": old_drawdown * leaves + new_drawdown * settles,
        "closed_exposure": exposure * leaves + new_exposure * settles,
        "closed_since": opened,
    }


def risk(
    position: Floats, held: Floats, units: Floats, close: Floats, volatility: Floats
) -> Floats:
    """Return the change of capital that is likely in one bar.

    A holding that is kept is valued at the present price.
    """
    return np.asarray(np.abs(np.where(position == held, units * close, position)) * volatility)


def follow(trend: Floats, position: Floats) -> Floats:
    """Go with a clear trend, and stay until it has turned."""
    return np.where(np.abs(trend) > 2, np.sign(trend), np.where(trend * position > 0, position, 0))


def generate(seed: int, count: int = 20_000, pattern: float = 0.0) -> dict[str, dict[str, Any]]:
    """Return hourly bars of no real market: a random walk whose volatility drifts.

    A `pattern` pushes each bar on the way of the last few, by that share of its deviation.
    """
    random = np.random.default_rng(seed)
    weather = np.convolve(random.normal(size=count + 199), np.full(200, 200**-0.5), "valid")
    moves = random.normal(size=(count, 2)) * [0.001, 0.005] * np.exp(0.3 * weather)[:, None]
    for bar in range(MOMENTUM, count) if pattern else ():
        push = pattern * 0.005 * np.exp(0.3 * weather[bar])
        moves[bar, 1] += push * np.sign(moves[bar - MOMENTUM : bar].sum())
    opens, closes = (100 * np.exp(np.cumsum(moves))).reshape(count, 2).T
    times = 1_577_836_800 + 3600 * np.arange(count)
    return {
        "bars": {"time": times, "symbol": ["GENERATED"] * count, "open": opens, "close": closes}
    }


def build(
    window: int = 16,
    fee: float = 5e-4,
    slippage: float = 2e-4,
    holding_cost: float = 0.005,
    drawdown_cost: float = 0.05,
    risk_limit: float = 0.1,
    pattern: float = 0.0,
    loss_limit: float = 1.0,
    ruin_cost: float = 30.0,
) -> live.Task:
    """Return the task of simduct/Trading-v0, with other options.

    Args:
        window: The bars that the policy sees.
        fee: A share of what is traded, as `slippage` is too.
        holding_cost: Taken from a trade's reward for each bar of holding the capital's worth.
        drawdown_cost: Taken from it for each unit of its deepest fall.
        risk_limit: The most that a position's worth times the volatility may be.
        pattern: The momentum that is planted in generated bars, as a share of their deviation.
        loss_limit: The loss at which trading ends, as a share of the capital. It may be infinite.
        ruin_cost: Taken from the reward of the trade that reaches it. By default that is more than
            a whole episode of refusals costs, so that to end is no way out of those.
    """
    if not loss_limit > 0:
        raise sd.InputError(f"loss_limit is a share of the capital above 0, not {loss_limit!r}.")
    for name, share in (("fee", fee), ("slippage", slippage)):
        if not 0 <= share < 1:
            raise sd.InputError(f"{name} is a share from 0 to 1, such as 0.001; not {share!r}.")

    def ruin(profit: Floats) -> Floats:
        return profit <= -loss_limit

    def trade(
        closed_score: Floats, closed_exposure: Floats, closed_drawdown: Floats, profit: Floats
    ) -> Floats:
        earned = closed_score - holding_cost * closed_exposure - drawdown_cost * closed_drawdown
        return earned - ruin_cost * ruin(profit)

    price = sd.Signal(None, 1e-12)
    return live.Task(
        streams={
            "bars": live.Stream(
                {"open": price, "close": price}, key="symbol", key_optional=True, one_at_a_time=True
            )
        },
        features={
            "change": live.Returns("close"),
            "volatility": live.Deviation("change", 20),
            "average": live.Ema("close", 20),
            "rsi": live.Rsi("close"),
            "move": lambda change, volatility: change / np.fmax(volatility, CALMEST),
            "trend": lambda close, average, volatility: (
                (close / average - 1) / np.fmax(volatility, CALMEST)
            ),
        },
        observations={
            "move": sd.Signal("", -4, 4),
            "trend": sd.Signal("", -8, 8),
            "rsi": sd.Signal("", 0, 100),
            "position": sd.Signal("", -1, 1),
            "score": sd.Signal("", -20, 20),
        },
        window=window,
        warmup=20,
        actions={"position": sd.Signal("", -1, 1, safe=0)},
        signals={"close": sd.Signal(), "profit": sd.Signal()},
        sandbox=live.Sandbox(
            risk=risk,
            risk_limit=risk_limit,
            penalty=0.1,
        ),
        paper=live.Paper(
            functools.partial(account, cost=fee + slippage, loss_limit=loss_limit),
            dict.fromkeys(f"{ACCOUNT} {CLOSING}".split(), 0) | {"scale": 1},
        ),
        outcomes={
            "trade": live.Outcome(
                trade, when=lambda closed: closed, credit=live.ByWindow(since="closed_since")
            )
        },
        ends=[ruin],
        significant=lambda position: np.abs(position) >= 0.01,
        wait=366 * 86_400,
        most_waiting=LONGEST_TRADE + 2,
        scripted=follow,
        preset=sd.Preset(steps=1_000_000, num_envs=256, rollout=64, minibatch=2048, epochs=3),
        generate=functools.partial(generate, pattern=pattern),
    )
