// pg-boss at its best settings. `fill COUNT` adds jobs and prints how many microseconds that took;
// `work` posts each to SINK, 256 at a time.
import { Agent, request } from "node:http";
import { PgBoss, type Job } from "pg-boss";

const agent = new Agent({ keepAlive: true, maxSockets: 256 });
const sink = new URL(process.env.SINK ?? "");

function post(job: Job): Promise<void> {
  const options = { method: "POST", agent, headers: { "content-type": "application/json" } };
  return new Promise((resolve, reject) => {
    request(sink, options, (response) => response.resume().on("end", resolve))
      .on("error", reject)
      .end(JSON.stringify(job.data));
  });
}

const boss = await new PgBoss(process.env.DATABASE_URL ?? "").start();
await boss.createQueue("push");

if (process.argv[2] === "fill") {
  const jobs = Array.from({ length: Number(process.argv[3]) }, (_, n) => ({
    data: { order: n, total: `${n % 500}.95`, note: String(n).padStart(250, "x") },
  }));
  const began = performance.now();
  for (let at = 0; at < jobs.length; at += 1000) {
    await boss.insert("push", jobs.slice(at, at + 1000));
  }
  console.log(Math.round((performance.now() - began) * 1000));
  await boss.stop({ graceful: false });
} else {
  const options = { localConcurrency: 2, batchSize: 2000, burstWhenBatchFull: true, pollingIntervalSeconds: 0.5 };
  await boss.work("push", options, async (jobs: Job[]) => {
    await Promise.all(jobs.map(post));
  });
}
