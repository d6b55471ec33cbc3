// Node.js with the Native AOT library of node-api-dotnet, whose folder is the argument. Each order is a line.
const folder = process.argv[2];
const library = require(`${folder}/linux-x64/Microsoft.JavaScript.NodeApi.node`);

function repeat(milliseconds, work) {
    for (const end = Date.now() + milliseconds; Date.now() < end; ) work();
}

// The library refuses these arguments, which is the most work that it does without CoreCLR.
function refuse() {
    try { library.initialize(1, 2); } catch {}
}

const orders = {
    aot: () => repeat(1000, refuse),
    coreclr: () => {
        const dotnet = require(`${folder}/net10.0`);
        repeat(1000, () => dotnet.System.Guid.NewGuid());
    },
};

console.log("ready");
require("readline").createInterface({ input: process.stdin }).on("line", (order) => {
    orders[order]();
    console.log("done");
});
