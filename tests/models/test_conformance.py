import pytest
from foreign import Cart

import simduct as sd


def test_a_sound_model_passes():
    sd.check_model(Cart(), 0.5)


@pytest.mark.parametrize(
    ("flaw", "message"),
    [
        ("remembers", "a reset keeps something of the episode before it"),
        ("ignores start", 'reset was told to start "position"'),
        ("shares", "two simulators share state"),
        ("omits", 'does not return the output "position"'),
        ("misshapen", "declared shape"),
    ],
)
def test_each_flaw_is_found(flaw, message):
    with pytest.raises(AssertionError, match=message):
        sd.check_model(Cart(flaw=flaw), 0.5)
