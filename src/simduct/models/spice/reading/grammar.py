"""The only statements that ngspice is ever given.

ngspice has no safe mode. In versions 39 to 46 a netlist reaches the shell or the disk by these
routes, and the grammar can express none of them:

- `.control` blocks, `.include`, `.lib` and the like. Only the statements below exist.
- Lines that begin with `*#`. ngspice makes comments by overwriting a line's first character, in
  many places, so the alphabet has no `#` at all.
- Models that run a program or read a file. Only the model types below exist, and the alphabet has
  no quotation mark, so there are no string parameters. `datafiles` writes the one exception.
- Statements that ngspice rewrites. It makes new `.model` lines from `ako:` and from the names of
  parts, and takes a string without quotation marks too. So `reserved_word` bars the words that
  choose a file or a program wherever they stand, also in a source that would play a sound file.
- Options, which become variables of the command language. `options` lists those that are passed.
"""

import re

_NAME_SIGNS = r"a-z0-9_.:+\-*/^%\[\]<>!&|?~$@"
_ALPHABET = _NAME_SIGNS + r" ,=(){}'"
_OUTSIDE_ALPHABET = re.compile(rf'[^{_ALPHABET}"]')

DEVICE_TYPES = frozenset(
    """c csw d l nhfet njf nmf nmos npn nsoi phfet pjf pmf pmos pnp psoi r res sw urc vdmos vdmosn
    vdmosp""".split()  # noqa: SIM905
)
CODE_MODEL_TYPES = frozenset(
    """adc_bridge astate aswitch bidi_bridge capacitor capacitoric climit cmeter core d_and d_buffer
    d_dff d_dlatch d_dt d_fdiv d_genlut d_inverter d_jkff d_lut d_nand d_nor d_open_c d_open_e d_or
    d_osc d_pulldown d_pullup d_pwm d_ram d_srff d_srlatch d_tff d_to_real d_tristate d_xnor d_xor
    dac_bridge delay divide gain hyst ilimit inductor inductoric int lcouple limit lmeter memristor
    mult multi_input_pwl oneshot potentiometer pswitch pwl pwlts real_delay real_gain real_to_v
    s_xfer sidiode sine slew spice2poly square summer triangle zener""".split()  # noqa: SIM905
)
PSPICE_TYPES = frozenset(
    "cap ind iswitch lpnp udly ueff ugate ugff uio utgate vswitch".split()  # noqa: SIM905
)
FILE_PARAMETERS = {
    "d_source": "input_file",
    "d_state": "state_file",
    "filesource": "file",
    "table2d": "file",
    "table3d": "file",
}
"""The code models that read a data file, and the parameter that names it."""

NAME = rf"[{_NAME_SIGNS}]+"
_TEXT = rf"[{_ALPHABET}]*"
_TYPES = "|".join(sorted(DEVICE_TYPES | CODE_MODEL_TYPES | PSPICE_TYPES))
_OWN_FILE = "|".join(
    rf'\.model [a-z0-9_.]+ {kind}\({parameter}="data\d+\.txt"'
    for kind, parameter in FILE_PARAMETERS.items()
)
_RESERVED = re.compile(r"\b(?:(?:input_|state_)?file|d_process|d_cosim)\b")
_STATEMENTS = (
    rf"[a-z](?:{NAME})?[ (]{_TEXT}",
    rf"\.(?:param|func|global|ic|nodeset|temp|options|subckt|tran) {_TEXT}",
    rf"\.(?:if|elseif) ?\({_TEXT}",
    r"\.(?:else|endif|ends|op|save none)",
    rf"\.model {NAME} (?:ako: ?{NAME} )?(?:{_TYPES})(?:[ (]{_TEXT})?",
    rf'\.model {NAME} (?:d_lut|d_genlut|multi_input_pwl)[ (]{_TEXT}="[a-z0-9]*"{_TEXT}',
    rf"(?:{_OWN_FILE}){_TEXT}",
)
# ngspice would take "//" for the start of a comment.
_STATEMENT = re.compile(rf"(?!.*//)(?:{'|'.join(_STATEMENTS)})")
_COMMAND = re.compile(r"[a-z0-9_.:+\-/ =@\[\]]+")


def in_alphabet(text: str) -> str:
    """Return the text with every other character spelled as part of a name: `n#` is `n_x23_`.

    Quotation marks are left for `is_allowed` to check.
    """
    return _OUTSIDE_ALPHABET.sub(lambda match: f"_x{ord(match[0]):x}_", text)


def is_allowed(statement: str) -> bool:
    """Return whether ngspice may be given this line."""
    return _STATEMENT.fullmatch(statement) is not None and not reserved_word(statement)


def reserved_word(statement: str) -> str | None:
    """Return a word with which ngspice could choose a file or a program, if the line has one."""
    own_file = re.match(_OWN_FILE, statement)
    found = _RESERVED.search(statement, own_file.end() if own_file else 0)
    return found[0] if found else None


def is_allowed_command(text: str) -> bool:
    """Return whether the text is free of all that ngspice's command language would expand."""
    return _COMMAND.fullmatch(text) is not None


def is_plain_name(name: str) -> bool:
    """Return whether a part's name can stand in a command."""
    return re.fullmatch(r"[a-z0-9_.:+\-/]+", name) is not None


def is_known_type(kind: str) -> bool:
    """Return whether a `.model` may have this type."""
    return kind in {*DEVICE_TYPES, *CODE_MODEL_TYPES, *PSPICE_TYPES, *FILE_PARAMETERS}
