"""Netlists for the comparison with plain ngspice. Each has a source V1 and a node `out`.

Each stands below a title and above `.tran 2u 1m`, unless it has a transient of its own.
"""

FEED = "V1 in 0 1\nRin in 0 1k\n"
DIVIDER = "R1 in out 1k\nR2 out 0 1k\n"
HALF = "V1 in 0 2\n" + DIVIDER
RC = "R1 in out 1k\nC1 out 0 200n\n"
DIODE = FEED + "I1 0 out 1m\nD1 out 0 dx\n"
WARM = DIODE + ".model dx d(is=1e-14)\n"
MOS = "V1 in 0 3\nR1 in out 10k\n"
COIL = FEED + "V2 a 0 pulse(0 1 10u 1u 1u 1 2)\nL1 a out 1m\nR1 out 0 5\n"
FILES = {
    "corners.lib": (
        ".lib fast\n.param r=500\n.lib corners.lib common\n.endl\n"
        ".lib slow\n.param r=3k\n.lib corners.lib common\n.endl slow\n"
        ".lib common\n.subckt load a\nR1 a 0 {r}\n.ends\n.endl\n"
    ),
    "parts/outer.inc": ".include inner.inc\nR2 out 0\n+ {inner}\n",
    "parts/inner.inc": ".param inner=4k\n.end\n",
    "wave.txt": "0 0\n3e-4 4\n1 5\n",
    "parts/steps.txt": "0 0s\n3e-4 1s\n7e-4 0s\n",
    "grid.txt": "4\n4\n0 1 2 3\n0 1 2 3\n0 1 2 3\n1 3 5 7\n2 5 8 11\n3 7 11 15\n",
}


def _control(*commands, circuit=HALF):
    return circuit + "\n".join([".control", *commands, ".endc"])


def _waveform(text):
    return f"{FEED}V2 a 0 {text}\nR1 a out 1k\nC1 out 0 100n"


def _corner(value):
    return f""".param corner={value} deep=1
V1 in 0 6
R1 in out 1k
.if (corner==1)
R2 out 0 1k
.elseif (corner==2)
.if (deep>0 && corner!=3)
R2 out 0 2k
.else
R2 out 0 7k
.endif
.elseif (corner==3)
R2 out 0 3k
.else
R2 out 0 5k
.endif"""


def _binned(width):
    bins = "level=8 version=3.3.0 lmin=0.1u lmax=10u"
    return f"""{MOS}M1 out in 0 0 n w={width} l=1u
.model n.1 nmos {bins} wmin=1u wmax=5u vth0=0.5
.model n.2 nmos {bins} wmin=5u wmax=50u vth0=1.5"""


DECKS = {
    # Conditions.
    **{f"nested .if, branch {k}": _corner(k) for k in (1, 2, 3, 4)},
    "models in .if": DIODE
    + ".param c=2\n.if (c==1)\n.model dx d(is=1e-5)\n.else\n.model dx d(is=1e-14)\n.endif",
    "a model in .if before a general one": DIODE
    + ".param c=1\n.if (c==1)\n.model dx d(is=1e-5)\n.endif\n.model dx d(is=1e-14)",
    "a general model before one in .if": DIODE
    + ".param c=1\n.model dx d(is=1e-14)\n.if (c==1)\n.model dx d(is=1e-5)\n.endif",
    "a missing model in a branch not taken": HALF + ".if (0)\nD1 out 0 absent\n.endif",
    "the source in .if": ".param high=1\n.if (high==1)\nV1 in 0 1\n.else\nV1 in 0 2\n.endif\n"
    + DIVIDER,
    "the source in .else": ".param high=0\n.if(high)\nV1 in 0 1\n.else\nV1 0 in 2\n.endif\n"
    + DIVIDER,
    ".if in a subcircuit": """V1 in 0 2
X1 in out part big=1
X2 out 0 part
.subckt part a b big=0
.if (big)
.model rm r rsh=3k
.else
.model rm r rsh=1k
.endif
R1 a b rm l=1u w=1u
.ends""",
    ".param in .if": "V1 in 0 2\nR1 in out 1k\nR2 out 0 {r}\n"
    ".if (1)\n.param r=1k\n.else\n.param r=3k\n.endif",
    ".subckt in .if": "V1 in 0 2\nR1 in out 1k\nX1 out s\n"
    ".if (0)\n.subckt s a\nR1 a 0 3k\n.ends\n.else\n.subckt s a\nR1 a 0 1k\n.ends\n.endif",
    ".temp in .if": WARM + ".if (0)\n.temp 0\n.else\n.temp 100\n.endif",
    ".options in .if": WARM + ".param t=90\n.if (1)\n.options temp={t}\n.else\n"
    ".options temp={-t}\n.endif",
    ".tran in .if": "V1 in 0 1\n" + RC + ".if (0)\n.tran 2u 1m\n.else\n.tran 2u 1m uic\n.endif",
    ".include in .if": HALF.replace("R2", "R3") + ".if (1)\n.include parts/outer.inc\n.endif",
    # Options and temperature.
    "rseries": COIL + ".options rseries=5",
    "rseries without a value": COIL.replace("out 0 5", "out 0 2m") + ".option rseries",
    "rshunt": HALF + ".options rshunt=1k",
    "cshunt": FEED + "V2 a 0 pulse(0 1 10u 1u 1u 1 2)\nR1 a out 1k\n.options cshunt=300n",
    "no cshunt": FEED + "V2 a 0 pulse(0 1 10u 1u 1u 1 2)\nR1 a out 1k\nR2 out 0 1k",
    "gmin": FEED + "R1 in out 1meg\nD1 0 out dx\n.model dx d\n.opt gmin=1u",
    "scale": MOS + "M1 out in 0 0 n w=10 l=1\n.model n nmos ld=0.3u\n.options scale=1u",
    "no scale": MOS + "M1 out in 0 0 n w=10u l=1u\n.model n nmos ld=0.3u",
    "defl and defw": MOS + "M1 out in 0 0 n\n.model n nmos\n.options defl=1u defw=20u",
    "defm": MOS + "M1 out in 0 0 n w=1u l=1u\n.model n nmos\n.options defm=4",
    "badmos3": MOS.replace("10k", "1k")
    + "M1 out in 0 0 n w=5u l=1u\n.model n nmos level=3 kappa=1 nsub=1e15 vto=1\n.option badmos3",
    "options of other simulators": HALF + ".options post=2 plotwinsize=0 noacct list",
    "temp": WARM + ".options temp = 100",
    "temp in braces": WARM + ".param hot=125\n.options temp={hot}",
    "temp as a formula": WARM + ".param hot=125\n.options reltol=1e-4 temp='hot - 50'",
    "temp twice": WARM + ".options temp=0\n.options temp=100",
    "temp twice in a line": WARM + ".options temp=0 temp=100",
    "tnom": WARM + ".options tnom=80",
    ".temp": WARM + ".temp -40",
    ".temp with a sign": WARM + ".temp = 85",
    ".temp in braces": WARM + ".param hot=125\n.temp {hot}",
    ".temp against the option": WARM + ".temp 0\n.options temp=100",
    "temper": "V1 in 0 2\nR1 in out 1k\nR2 out 0 {10*temper}\n.temp 50",
    "tc": HALF.replace("out 0 1k", "out 0 1k tc1=1m tc2=1e-4") + ".temp 100",
    "dtemp": FEED + "I1 0 out 1m\nD1 out 0 dx dtemp=50\n.model dx d",
    # The start.
    ".ic": "V1 in 0 1\n" + RC + ".ic v(out)=3",
    ".ic as a formula, with uic": "V1 in 0 1\n"
    + RC
    + ".param s=2\n.ic v(out)={2*s}\n.tran 2u 1m uic",
    "ic= without uic": "V1 in 0 1\nR1 in out 1k\nC1 out 0 200n ic=5",
    "ic= with uic": "V1 in 0 1\nR1 in out 1k\nC1 out 0 200n ic=5\n.tran 2u 1m 0 1u UIC",
    ".ic in a subcircuit": "V1 in 0 1\nX1 in out lag\n.subckt lag a b\nR1 a m 1k\nC1 m 0 200n\n"
    "E1 b 0 m 0 1\n.ic v(m)=4\n.ends",
    **{
        f".nodeset {volts}": FEED
        + f"B1 a 0 v=2*tanh(3*v(out))\nR1 a out 1k\nC1 out 0 1n\n.nodeset v(out)={volts}"
        for volts in (-2, 2)
    },
    ".tran with formulas": _waveform("pulse(0 1 0.19m 0 0 1 2)")
    + "\n.param t=1m\n.tran {t/10} {t} 0 {t/500}",
    # The level of the source that is an input.
    **{
        f"level {text}": f".param supply=12 half={{supply/2}}\n.func twice(x) {{2*x}}\n"
        f"V1 in 0 {text}\n{DIVIDER}"
        for text in (
            "{supply*1.1}",
            "'supply + 1'",
            "{half}",
            "dc {twice(half) ** 2}",
            "dc=supply",
            "DC = 7",
            "AC 1 DC 12",
            "ac 1 90 dc {-supply}",
            "3 ac 1",
            "ac 1",
            "2mil",
            "{2mil}",
            "5V",
            "pulse(4 9 2m)",
            "pwl(0 {half} 2m {half})",
            "sin(1 2 1u 0 0 30)",
        )
    },
    # Other sources.
    **{
        text: _waveform(text)
        for text in (
            "pulse(-1 2 50u 20u 30u 100u 330u)",
            "pulse(0 5 100u)",
            "pulse 0 5 0 10u 10u 100u 300u",
            "sin(0.5 1 3k 100u 500 45)",
            "dc 3 ac 1 sin(0, 1, 2.2k)",
            "exp(0 2 50u 100u 500u 200u)",
            "exp(0 2)",
            "pwl(0 0 100u 1 250u -1 300u 0) r=0",
            "pwl(0,0 200u,3 400u,1) td=100u",
            "sffm(0 1 3k 2 500)",
            "am(1 2 700 3k 10u)",
        )
    },
    "copies of a current source": FEED + "I1 0 out 1m m=3\nR1 out 0 1k",
    "controlled sources": """V1 in 0 2
E1 a 0 in 0 1.5
Vs a b 0
R1 b 0 1k
F1 0 c Vs 2
H1 d 0 Vs 100
G1 0 c d 0 1m
R2 c out 1k
R3 out 0 500""",
    "poly": "V1 in 0 2\nE1 out 0 poly(1) in 0 1 2 3\nR1 out 0 1k",
    "value=": "V1 in 0 2\nE1 a 0 value={v(in)*v(in)+time*1k}\nG1 0 out cur='v(a)/1k'\nR1 out 0 2k",
    "table": "V1 in 0 2\nE1 out 0 table {v(in)} = (0,0) (1,5) (4,8)\nR1 out 0 1k",
    "a B source": "V1 in 0 2\nR1 in 0 4\nB1 out 0 v=time<0.5m ? i(V1) : max(i(R1), 0.1)^2",
    "behavioural parts": _waveform("sin(0 1 2k)")
    + "\nR2 out 0 r='1k+500*v(a)'\nC2 out 0 c='50n*(2+v(a))'\n"
    "L1 out m l='0.1+0.01*v(a)'\nR3 m 0 1k",
    # Parameters and subcircuits.
    ".csparam": ".param r=2\n.csparam rr={r}\n" + HALF,
    ".func": ".func par(a, b) {a*b/(a+b)}\n.param sq(x)={x*x} n=2\nV1 in 0 2\n"
    "R1 in out {par(1k, 3k)}\nR2 out 0 {sq(n)*100}",
    "parameters out of order, and twice": ".param a={2*b} b=1k\n.param b=2k\nV1 in 0 2\n"
    "R1 in out {a}\nR2 out 0 1k",
    "a parameter called type": ".param type=1\nV1 in 0 2\nR1 in out {(type==1)?3k:1k}\nR2 out 0 1k",
    "subcircuit parameters": """.param r=9k
V1 in 0 2
X1 in out leg params: r = {2 * 1k} n=3
X2 out 0 leg m=2
.subckt leg a b params: r=1k n=1
.param total={r*n}
X1 a b inner value={total}
.subckt inner p q value=1
R1 p q {value}
.ends inner
.ends leg""",
    "a subcircuit twice": "V1 in 0 2\nR1 in out 1k\nX1 out s\n"
    ".subckt s a\nR1 a 0 3k\n.ends\n.subckt s a\nR1 a 0 1k\n.ends",
    "a local model": DIODE.replace("D1 out 0 dx", "X1 out s")
    + ".model dx d(is=1e-14)\n.subckt s a\nD1 a 0 dx\n.model dx d(is=1e-8)\n.ends",
    "the model of the calling subcircuit": DIODE.replace("D1 out 0 dx", "X1 out s")
    + ".model dx d(is=1e-14)\n.subckt s a\nX1 a t\n.model dx d(is=1e-8)\n.ends\n"
    ".subckt t a\nD1 a 0 dx\n.ends",
    ".global": "V1 vdd 0 3\n.global vdd\nX1 out s\nR2 out gnd 1k\n.subckt s a\nR1 vdd a 2k\n.ends",
    **{
        f".lib {corner}": f"V1 in 0 2\nR1 in out 1k\nX1 out load\n.lib corners.lib {corner}"
        for corner in ("fast", "slow")
    },
    ".include": 'V1 in 0 2\nR1 in out 1k\n.include "parts/outer.inc"',
    # Models.
    "version": MOS + "M1 out in 0 0 n w=10u l=1u\n.model n nmos level=8 version=3.3.0",
    "BSIM4": MOS + "M1 out in 0 0 n w=10u l=1u\n.model n nmos (level=14 version = 4.8.1)",
    "a quoted version": MOS + 'M1 out in 0 0 n w=10u l=1u\n.model n nmos level=8 version="3.2.4"',
    "the first bin": _binned("2u"),
    "the second bin": _binned("20u"),
    "a bin by its name": DIODE.replace("dx", "dx.1") + ".model dx.1 d(is=1e-9)",
    "a model's formula": DIODE + ".param i=1n\n.model dx d is={i/2} n='1+0.5'",
    "bipolar": "V1 in 0 5\nR1 in out 1k\nR2 in b 200k\nQ1 out b 0 2N2222\n.model 2N2222 npn(bf=80)",
    "JFET": MOS + "J1 out 0 0 j\n.model j njf(vto=-1 beta=1e-4)",
    "VDMOS": MOS + "M1 out in 0 p\n.model p vdmos(nchan vto=2.8 kp=0.01 mfg=acme)",
    "switches": _waveform("sin(0 1 1.3k)")
    + "\nS1 out 0 a 0 s\n.model s sw(vt=0.2 ron=1k)\n.tran 0.5u 1m",
    "coupled coils": COIL.replace("out", "p") + "L2 out 0 4m\nR2 out 0 20\nK1 L1 L2 0.9",
    "a transmission line": FEED + "V2 a 0 sin(1 1 2k)\nR1 a b 50\nT1 b 0 out 0 z0=50 td=90u\n"
    "R2 out 0 100",
    "code models": "V1 in 0 2\nA1 in a g\n.model g gain(gain=3)\nA2 a out l\n"
    ".model l limit(out_upper_limit=5 out_lower_limit=0)",
    "a data file": FEED + "A1 %v([out]) w\nR1 out 0 1k\n"
    '.model w filesource(amploffset=[1] file="wave.txt" amplscale=[2])',
    "a digital source": FEED + 'A1 [d] s\n.model s d_source input_file = "parts/steps.txt"\n'
    "A2 [d] [out] b\n.model b dac_bridge(out_high=3)\nR1 out 0 1k",
    "a table in a file": 'V1 in 0 1.5\nA1 in in %id(0 out) t\n.model t table2d(file="grid.txt")\n'
    "R1 out 0 1",
    "a lookup table": 'V1 in 0 3\nA1 [in in] out t\n.model t d_lut(table_values="0001")\n'
    "R1 out 0 1k",
    # Spelling.
    "prefixes": "V1 in 0 2\nR1 in a 1Meg\nR2 a b .002G\nR3 b out 1e-6T\nR4 out 0 3e9mOhm",
    "comments": "V1 in 0 2 ; a\nR1 in out $ b\n* c\n\n+ 3k $d\nR2 out 0 1k// e\n*### f",
    "odd names": "V1 in+ 0 2\nR#1 in+ n#1 1k\nR$2 n#1 /a[0] 1k\nR3 /a[0] out 1k\nR4 out 0 1k",
    # Random functions, which a seed fixes.
    **{
        f"{call}": f".options seed=7\n.param r={call}\nV1 in 0 2\nR1 in out {{r}}\nR2 out 0 1k"
        for call in (
            "agauss(1k, 300, 3)",
            "gauss(1k, 0.3, 3)",
            "aunif(1k, 300)",
            "unif(1k, 0.3)",
            "limit(1k, 500)",
        )
    },
    # Commands.
    "alter": _control("alter R2 3k"),
    "alter with a sign": _control("alter R2 = 3k", "alter r1 resistance=500"),
    "alter with brackets": _control("alter @R2[resistance] = 4k", "run"),
    "alter in a comment": HALF + "*# alter r2=5k",
    "alter the input": _control("alter V1 dc=8"),
    "alter a waveform": _control(
        "alter @v2[sin] = [ 0 2 3k ]", circuit=_waveform("sin(0 1 1k)") + "\n"
    ),
    "alter within a subcircuit": _control(
        "alter r.x1.r1 = 3k", circuit=HALF + "X1 out s\n.subckt s a\nR1 a 0 1k\n.ends\n"
    ),
    "alter into another bin": _control("alter m1 w=20u", circuit=_binned("2u") + "\n"),
    "alter by a variable": _control("let r = 3k", "alter r2 = $&r", "set s=2k", "alter r1 $s"),
    "alter, then reset": _control("alter r2 3k", "reset", "alter r1 3k"),
    "alter after the transient": _control("tran 2u 1m", "SAVE", "alter r2 3k", "op"),
    "altermod": _control("altermod dx is=1e-9", "altermod @dx[n]=2", circuit=WARM),
    "alterparam": _control(
        "alterparam r=3k",
        "reset",
        circuit=".param r=1k\nV1 in 0 {r/1k}\nR1 in out 1k\nR2 out 0 {r}\n",
    ),
    "alterparam without reset": _control(
        "alterparam r=3k", circuit=".param r=1k\nV1 in 0 2\nR1 in out 1k\nR2 out 0 {r}\n"
    ),
    "option": _control("option temp=100 method=gear", circuit=WARM + ".temp 0\n"),
    "option rshunt": _control("option rshunt=1k"),
    "option, then reset": _control("option temp=100", "reset", circuit=WARM),
    "set": _control("set temp=100", "set color0=white", circuit=WARM),
    "tran": _control("tran 2u 1m uic", circuit="V1 in 0 1\n" + RC + ".tran 1u 1m\n"),
    "tran by .csparam": _control(
        "tran $&edge 1m 0 2u",
        circuit=_waveform("pulse(0 1 0.19m 0 0 1 2)") + "\n.param t=1m\n.csparam edge={t/10}\n",
    ),
}

PSPICE_DECKS = {
    "vswitch": "V1 in 0 2\nS1 in out in 0 s\nR1 out 0 1k\n"
    ".model s vswitch(ron=500 roff=1meg von=1 voff=0)",
    "if": "V1 in 0 2\nE1 out 0 value={if(v(in)>1 & v(in)<3, 4, 5)}\nR1 out 0 1k",
    "limit": "V1 in 0 2\nE1 out 0 value={limit(10*v(in), -3, 3)}\nR1 out 0 1k",
    "table": "V1 in 0 2\nE1 out 0 value={table(v(in), 0, 0, 4, 2)}\nR1 out 0 1k",
    "ako": DIODE + ".model base d(is=1e-9 n=2)\n.model dx ako:base d(n=1.5)",
    "pwrs": "V1 in 0 2\nG1 0 out value={pwrs(v(in), 3)*stp(v(in))}\nR1 out 0 1",
    "tc": HALF.replace("out 0 1k", "out 0 1k tc=0,1e-4") + ".temp 100",
    "names with $": "V1 $N_0001 0 2\nR1 $N_0001 out 1k\nR2 out 0 3k",
}
