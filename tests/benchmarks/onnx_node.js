// Score the rows of a JSON file with onnxruntime's web build. serving.py calls this.
// Usage: node onnx_node.js model.onnx feed.json
const fs = require("fs");
const ort = require("onnxruntime-web");

// A column is {type, shape, data}, with null for NaN.
function tensor({ type, shape, data }, nRows) {
  const cells = data.slice(0, (data.length / shape[0]) * nRows);
  const typed = type === "string" ? cells : Float64Array.from(cells, (cell) => cell ?? NaN);
  return new ort.Tensor(type, typed, [nRows, ...shape.slice(1)]);
}

async function main([modelPath, feedPath]) {
  ort.env.wasm.numThreads = 1;
  const session = await ort.InferenceSession.create(fs.readFileSync(modelPath));
  const columns = Object.entries(JSON.parse(fs.readFileSync(feedPath, "utf8")));
  const feed = (nRows) => Object.fromEntries(columns.map(([name, own]) => [name, tensor(own, nRows)]));
  const output = session.outputNames[0];
  const values = (await session.run(feed(columns[0][1].shape[0])))[output].data;

  const seconds = [];
  for (let repeat = 0; repeat < 1000; repeat++) {
    const start = performance.now();
    await session.run(feed(1), [output]);
    seconds.push((performance.now() - start) / 1000);
  }
  seconds.sort((a, b) => a - b);
  console.log(JSON.stringify({ values: Array.from(values), seconds: seconds[seconds.length / 2] }));
}

main(process.argv.slice(2));
