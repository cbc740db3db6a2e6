model Motor "The DC motor of examples/motor.py"
  input Real voltage(unit = "V", start = 0, min = -48, max = 48);
  parameter Real load(unit = "N.m") = 0;
  parameter Real R(unit = "Ohm") = 0.365;
  parameter Real L(unit = "H") = 1.6e-4;
  parameter Real flux(unit = "V.s/rad") = 0.123;
  parameter Real J(unit = "kg.m2") = 1.3e-4;
  output Real i(unit = "A", start = 0, fixed = true);
  output Real w(unit = "rad/s", start = 0, fixed = true);
equation
  L * der(i) = voltage - R * i - flux * w;
  J * der(w) = flux * i - load;
end Motor;
