// Addresses are relative, so that the page also works under a proxy's prefix.

const KEY_ITEM = "shoal-api-key";
const PATIENCE_MS = 10000;

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(`Refused: ${message}`);
    this.status = status;
  }
}

/**
 * @typedef {object} Chunk
 * @property {{delta: {content?: string, reasoning_content?: string}, finish_reason: ?string}[]} choices
 * @property {?{prompt_tokens: number, completion_tokens: number}} [usage]
 */

export class Api {
  #key = "";

  constructor() {
    try {
      this.#key = sessionStorage.getItem(KEY_ITEM) ?? "";
    } catch {
      // The browser blocks storage.
    }
  }

  get key() {
    return this.#key;
  }

  set key(key) {
    this.#key = key;
    try {
      if (key) sessionStorage.setItem(KEY_ITEM, key);
      else sessionStorage.removeItem(KEY_ITEM);
    } catch {
      // Then it lasts until the page is loaded again.
    }
  }

  /** @returns {Promise<import("./types.js").Cluster>} */
  cluster() {
    return this.#get("web/cluster");
  }

  /** @returns {Promise<import("./types.js").ExpertLayer[]>} */
  experts() {
    return this.#get("web/experts");
  }

  /**
   * Throws unless the reply comes whole.
   * @param {string} body
   * @param {AbortSignal} signal
   * @returns {AsyncGenerator<Chunk>}
   */
  async *chat(body, signal) {
    const response = await this.#fetch("v1/chat/completions", { method: "POST", body, signal });
    const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
    let pending = "";
    while (reader) {
      const read = await reader.read().catch(() => null);
      if (!read || read.done) break;
      const lines = (pending + read.value).split("\n");
      pending = lines.pop() ?? "";
      for (const line of lines.filter((line) => line.startsWith("data: "))) {
        const data = line.slice("data: ".length);
        if (data === "[DONE]") return;
        const chunk = JSON.parse(data);
        if (chunk.error) throw new Error(`The reply failed: ${chunk.error.message}`);
        yield chunk;
      }
    }
    throw new Error("The connection broke before the reply was whole");
  }

  /** @param {string} path */
  async #get(path) {
    const controller = new AbortController();
    const timer = setTimeout(() => controller.abort(), PATIENCE_MS);
    try {
      return await (await this.#fetch(path, { signal: controller.signal })).json();
    } finally {
      clearTimeout(timer);
    }
  }

  /**
   * @param {string} path
   * @param {RequestInit} options
   */
  async #fetch(path, options) {
    const headers = new Headers(options.body ? { "Content-Type": "application/json" } : {});
    if (this.#key) {
      // A header is bytes, and any other character would make this throw.
      const bytes = String.fromCharCode(...new TextEncoder().encode(this.#key));
      headers.set("Authorization", `Bearer ${bytes}`);
    }
    const response = await fetch(path, { ...options, headers, cache: "no-store" }).catch(() => {
      throw new Error("The server does not answer");
    });
    if (response.ok) return response;
    const reply = await response.json().catch(() => null);
    const message = reply?.error?.message ?? `HTTP status ${response.status}`;
    const full = reply?.error?.code === "context_length_exceeded";
    throw new Refusal(response.status, full ? `${message}. New chat makes room.` : message);
  }
}
