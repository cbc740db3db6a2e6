// Buck's converter, averaged over a switching cycle, as an FPGA would emulate it in real time.
// Each clock is one step of semi-implicit Euler. Volts and amperes have 20 fractional bits.
module buck #(
    parameter real STEP = 1e-6  // s
) (
    input clk,
    input rst,
    input [15:0] duty,  // 65,536 is always on.
    input signed [31:0] load,
    input signed [31:0] supply,
    input signed [31:0] current_start,
    input signed [31:0] voltage_start,
    output reg signed [31:0] current,
    output reg signed [31:0] voltage
);
  // These have 24 fractional bits.
  localparam signed [63:0] PER_HENRY = STEP / 47e-6 * 2.0 ** 24;
  localparam signed [63:0] PER_FARAD = STEP / 220e-6 * 2.0 ** 24;
  localparam signed [63:0] RESISTANCE = 0.06 * 2.0 ** 24;
  localparam signed [63:0] BLEEDER = 2.0 ** 24 / 100;

  reg signed [63:0] across, next_current, into;

  always @(posedge clk)
    if (rst) begin
      current <= current_start;
      voltage <= voltage_start;
    end else begin
      across = ($signed({1'b0, duty}) * supply >>> 16) - (RESISTANCE * current >>> 24) - voltage;
      next_current = current + (PER_HENRY * across >>> 24);
      into = next_current - load - (BLEEDER * voltage >>> 24);
      current <= next_current;
      voltage <= voltage + (PER_FARAD * into >>> 24);
    end
endmodule
