// Play a timed game with analysis through a third-party GTP client.
// npm install @sabaki/gtp, then: node benchmarks/sabaki.js [AGENT [SIZE KOMI]]
const assert = require("assert");
const { ControllerStateTracker, Controller } = require("@sabaki/gtp");

const MAIN_SECONDS = 5;
const PERIOD_SECONDS = 2;
const PERIOD_STONES = 5;
const BOARD_SIZE = Number(process.argv[3] ?? 9);

async function main() {
  const controller = new Controller("muzero", ["gtp", process.argv[2] ?? "go9-muzero"]);
  const tracker = new ControllerStateTracker(controller);
  const sendCommand = async (name, args = [], onLine) => {
    const response = await controller.sendCommand({ name, args: args.map(String) }, onLine);
    assert(!response.error, `${name}: ${response.content}`);
    return response.content;
  };
  controller.start();
  const timeSettings = { mainTime: MAIN_SECONDS, byoyomiTime: PERIOD_SECONDS, byoyomiStones: PERIOD_STONES };
  const komi = Number(process.argv[4] ?? 7.5);
  await tracker.sync({ komi, boardsize: [BOARD_SIZE, BOARD_SIZE], timeSettings, history: [] });

  const clocks = { B: { secondsLeft: MAIN_SECONDS, stonesLeft: 0 }, W: { secondsLeft: MAIN_SECONDS, stonesLeft: 0 } };
  let moveCount = 0, passCount = 0, reportCount = 0, minSecondsLeft = Infinity;
  const countReport = ({ line }) => (reportCount += line.startsWith("info move"));
  for (; passCount < 2; moveCount++) {
    const colour = "BW"[moveCount % 2], clock = clocks[colour];
    if (moveCount % 10 === 0) {
      const analysis = sendCommand("lz-analyze", [colour, 10], countReport);
      await new Promise(resolve => setTimeout(resolve, 400));
      await sendCommand("protocol_version");
      assert.match(await analysis, /info move \w+ visits \d+ winrate \d+/);
    }
    await sendCommand("time_left", [colour, Math.floor(clock.secondsLeft), clock.stonesLeft]);
    const startTime = Date.now();
    const response = await sendCommand("lz-genmove_analyze", [colour, 10], countReport);
    passCount = /^play pass$/m.test(response) ? passCount + 1 : 0;
    clock.secondsLeft -= (Date.now() - startTime) / 1000;
    if (clock.secondsLeft < 0 && !clock.stonesLeft) {
      clock.secondsLeft += PERIOD_SECONDS;
      clock.stonesLeft = PERIOD_STONES;
    }
    if (clock.stonesLeft) minSecondsLeft = Math.min(minSecondsLeft, clock.secondsLeft);
    assert(clock.secondsLeft >= 0, `${colour} lost on time at move ${moveCount + 1}`);
    if (clock.stonesLeft) {
      clock.stonesLeft -= 1;
      if (!clock.stonesLeft) Object.assign(clock, { secondsLeft: PERIOD_SECONDS, stonesLeft: PERIOD_STONES });
    }
  }
  assert.equal(tracker.state.history.length, moveCount);
  console.log(await sendCommand("showboard"));
  console.log(`${await sendCommand("final_score")} after ${moveCount} moves and ${reportCount} reports of analysis.`);
  console.log(`The least that was ever left of a period: ${minSecondsLeft.toFixed(2)} s.`);
  await controller.stop();
}

main().catch(error => {
  console.error(error);
  process.exit(1);
});
