// Runs Azurite on a free loopback port with an empty container named `bench`, and prints its connection string.
// It ends when standard input closes, as it does however the caller ends. The argument is the folder of its packages.

const crypto = require("node:crypto");
const net = require("node:net");
const path = require("node:path");
const { once } = require("node:events");
const { setTimeout: sleep } = require("node:timers/promises");

const ACCOUNT = "lab";
const KEY = crypto.randomBytes(32).toString("base64");

async function freePort() {
  const server = net.createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

function createContainer(endpoint) {
  const headers = { "x-ms-date": new Date().toUTCString(), "x-ms-version": "2021-08-06" };
  const resource = `/${ACCOUNT}/${ACCOUNT}/bench\nrestype:container`;
  // Eleven standard headers are signed too, and this request has none of them.
  const lines = ["PUT", ...Array(11).fill(""), ...Object.entries(headers).map((pair) => pair.join(":")), resource];
  const signature = crypto.createHmac("sha256", Buffer.from(KEY, "base64")).update(lines.join("\n")).digest("base64");
  const authorization = `SharedKey ${ACCOUNT}:${signature}`;
  return fetch(`${endpoint}/bench?restype=container`, { method: "PUT", headers: { ...headers, authorization } });
}

async function main() {
  process.stdin.on("end", () => process.exit()).resume();
  // After Ctrl-C, the command must still be able to remove what it wrote.
  process.on("SIGINT", () => {});
  const port = await freePort();
  const program = path.resolve(process.argv[2], "node_modules/azurite/dist/src/blob/main.js");
  const flags = ["--disableTelemetry", "--inMemoryPersistence", "--silent", "--skipApiVersionCheck"];
  process.argv = [process.argv[0], program, "--blobHost", "127.0.0.1", "--blobPort", String(port), ...flags];
  process.env.AZURITE_ACCOUNTS = `${ACCOUNT}:${KEY}`;
  delete process.env.AZURITE_DB;
  console.log = () => {};
  require(program);

  const endpoint = `http://127.0.0.1:${port}/${ACCOUNT}`;
  let reply;
  for (let tries = 0; !reply && tries < 1200; tries++) reply = await createContainer(endpoint).catch(() => sleep(50));
  if (!reply?.ok) throw new Error("Azurite did not create the container");
  process.removeAllListeners("SIGINT").on("SIGINT", () => {});
  process.stdout.write(`AccountName=${ACCOUNT};AccountKey=${KEY};BlobEndpoint=${endpoint}\n`);
}

main();
