// What the browser tests and the benchmark share: the binary, and the browser.

import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";
import { chromium, firefox } from "playwright-core";

export const root = fileURLToPath(new URL("../..", import.meta.url));
export const folder = mkdtempSync(join(tmpdir(), "chunkbench-viewer-"));
process.on("exit", () => rmSync(folder, { recursive: true, force: true }));

/**
 * Runs the binary in the scratch folder, and gives its standard output.
 * @param {string[]} words
 */
export function chunkbench(...words) {
  const binary = join(root, "target/release/chunkbench");
  return execFileSync(binary, words, { cwd: folder, encoding: "utf8", stdio: "pipe", maxBuffer: 1 << 30 });
}

/**
 * Returns the program that a variable names, or else the first of these on PATH.
 * @param {string} variable
 * @param {string[]} names
 */
function program(variable, names) {
  const places = names.flatMap((name) => (process.env.PATH ?? "").split(delimiter).map((path) => join(path, name)));
  const found = process.env[variable] || places.find(existsSync);
  if (!found) throw new Error(`there is no ${names[0]} on PATH: install it, or set ${variable} to its path`);
  return found;
}

/** Starts Chromium, or Firefox if TEST_BROWSER says so. */
export function launch() {
  if (process.env.TEST_BROWSER === "firefox") {
    // This channel drives a stock Firefox, and not Playwright's own build. Playwright 1.65 and later send it a
    // command that Debian's Firefox lacks, so package.json holds an earlier version.
    return firefox.launch({ channel: "moz-firefox", executablePath: program("FIREFOX", ["firefox", "firefox-esr"]) });
  }
  const executablePath = program("CHROMIUM", ["chromium", "chromium-browser", "google-chrome"]);
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}
