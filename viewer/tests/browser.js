// What the browser tests and the benchmark share: the binary, and Chromium.

import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";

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

/** Starts the browser that CHROMIUM names, or else the one on PATH. */
export function launch() {
  const names = ["chromium", "chromium-browser", "google-chrome"];
  const places = names.flatMap((name) => (process.env.PATH ?? "").split(delimiter).map((path) => join(path, name)));
  const executablePath = process.env.CHROMIUM || places.find(existsSync);
  if (!executablePath) throw new Error("there is no Chromium on PATH: install it, or set CHROMIUM to its path");
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}
