// Asks questions through Node's openai package. Arguments: [CALLS].
// It is CommonJS so that NODE_PATH can say where the package is installed.

const { OpenAI } = require("openai");

async function ask(client, number) {
  const request = {
    model: "gpt-4o-mini",
    messages: [{ role: "user", content: `What is ${number} squared?` }],
    max_completion_tokens: 50,
  };
  if (number % 2 === 0) {
    return (await client.chat.completions.create(request)).choices[0].message.content;
  }
  let text = "";
  for await (const chunk of await client.chat.completions.create({ ...request, stream: true })) {
    text += chunk.choices[0].delta.content ?? "";
  }
  return text;
}

async function main(calls) {
  const client = new OpenAI();
  const answers = [];
  let next = 0;
  async function work() {
    while (next < calls) {
      const number = next++;
      answers[number] = await ask(client, number);
    }
  }
  await Promise.all(Array.from({ length: 16 }, work));
  return answers;
}

main(Number(process.argv[2] ?? 10_000)).then((answers) => console.log(answers.join("\n")));
