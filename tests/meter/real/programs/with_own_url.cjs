// Asks for ever, streamed and not, through one of Node's SDKs with its URL in the code.
// Arguments: the SDK, and the key.

const [sdk, apiKey] = process.argv.slice(2);
const messages = [{ role: "user", content: "Hi" }];

const clients = {
  openai() {
    const { OpenAI } = require("openai");
    const { completions } = new OpenAI({ apiKey, baseURL: "https://api.openai.com/v1" }).chat;
    return (stream) => completions.create({ model: "gpt-4o-mini", messages, stream });
  },
  anthropic() {
    const { Anthropic } = require("@anthropic-ai/sdk");
    const client = new Anthropic({ apiKey, baseURL: "https://api.anthropic.com" });
    const request = { model: "claude-sonnet-4-6", messages, max_tokens: 50 };
    return (stream) => client.messages.create({ ...request, stream });
  },
  gemini() {
    const { GoogleGenAI } = require("@google/genai");
    const httpOptions = { baseUrl: "https://generativelanguage.googleapis.com" };
    const { models } = new GoogleGenAI({ apiKey, httpOptions });
    const request = { model: "gemini-2.5-flash", contents: "Hi" };
    return (stream) => (stream ? models.generateContentStream : models.generateContent)(request);
  },
};

async function main(ask) {
  for (;;) {
    await ask(false);
    await Array.fromAsync(await ask(true));
  }
}

main(clients[sdk]());
