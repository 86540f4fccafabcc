// The page that starts a batch: a presigned upload, as docs/api.md describes it, and then the create.

const PARTS_AT_ONCE = 4;
const PAUSES = [1, 3, 10, 30]; // seconds before each further try of a part

const form = document.getElementById("new-batch");
const element = (id) => document.getElementById(id);
let stopper = null; // set while a batch is being started
let stored = null; // the last file that arrived, so that a refused option does not cost a second upload

function size(bytes) {
  const power = Math.min(Math.floor(Math.log10(bytes || 1) / 3), 3);
  return `${(bytes / 1000 ** power).toFixed(power ? 1 : 0)} ${["bytes", "KB", "MB", "GB"][power]}`;
}

async function step(name, body, upload = "") {
  const reply = await fetch(`${form.dataset.steps}${name}?upload=${upload}`, {
    method: "POST",
    headers: { Accept: "application/json", "Content-Type": "application/json" },
    body: JSON.stringify(body),
  }).catch(() => Promise.reject(new Error("Headrace does not answer. Check your connection, and try again.")));
  const answer = await reply.json().catch(() => ({}));
  if (!reply.ok) throw new Error(answer.error?.message ?? `Headrace answered ${reply.status}. Try again.`);
  return answer;
}

// Resolves to the status, or to 0 if there was no reply. fetch cannot tell how much has been sent.
function put(url, part, signal, onProgress) {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open("PUT", url);
    request.upload.onprogress = (event) => onProgress(event.loaded);
    request.onloadend = () => resolve(request.status);
    signal.addEventListener("abort", () => request.abort());
    request.send(part);
  });
}

function pause(seconds, signal) {
  return new Promise((resolve) => {
    setTimeout(resolve, 1000 * seconds);
    signal.addEventListener("abort", resolve);
  });
}

function showProgress(bytes, total) {
  Object.assign(form.querySelector("progress"), { max: total || 1, value: bytes });
  element("sent").textContent = `Uploading: ${size(bytes)} of ${size(total)}`;
}

async function send(file, signal) {
  const opening = { filename: file.name, bytes: file.size, mime_type: "application/jsonl", purpose: "batch" };
  let upload = await step("begin", { ...opening, presigned: true });
  const sent = upload.part_urls.map(() => 0);

  async function sendPart(number) {
    const part = file.slice(number * upload.part_size, (number + 1) * upload.part_size);
    for (const seconds of [...PAUSES, null]) {
      signal.throwIfAborted();
      const status = await put(upload.part_urls[number], part, signal, (bytes) => {
        sent[number] = bytes;
        showProgress(sent.reduce((sum, each) => sum + each), file.size);
      });
      if (status === 200) return;
      signal.throwIfAborted();
      if (seconds === null) break;
      element("sent").textContent = "A part did not arrive. Trying again…";
      await pause(seconds, signal);
      upload = await step("renew", {}, upload.id).catch(() => upload); // on a slow line the addresses lapse
    }
    throw new Error("The file does not reach S3. Check your connection, and that the file has not changed. Then try again.");
  }

  const waiting = sent.keys();
  try {
    await Promise.all(Array.from({ length: PARTS_AT_ONCE }, async () => {
      for (const number of waiting) await sendPart(number);
    }));
  } catch (error) {
    step("cancel", {}, upload.id).catch(() => {}); // the bucket's rule clears the parts otherwise
    throw error;
  }
  return (await step("complete", { part_ids: [] }, upload.id)).file.id;
}

async function start(signal) {
  const fields = form.elements, file = fields.file.files[0];
  showProgress(0, file.size);
  if (stored?.file !== file) stored = { file, id: await send(file, signal) };
  signal.throwIfAborted();
  element("sent").textContent = "Starting the batch…";
  const options = {
    input_file_id: stored.id,
    endpoint: fields.endpoint.value || "auto",
    model: fields.model.value || undefined,
    completion_window: fields.completion_window.value,
    priority: fields.priority.valueAsNumber,
    on_invalid_line: fields.skip.checked ? "skip" : "fail",
    metadata: fields.description.value ? { description: fields.description.value } : undefined,
  };
  // The file's id is new, so the options tell a repeat after a lost reply from another batch.
  return step("create", { ...options, idempotency_key: JSON.stringify(options) });
}

function setBusy(busy) {
  form.querySelector("fieldset").disabled = element("start").disabled = busy;
  element("sending").hidden = element("stop").hidden = !busy;
}

function showFile() {
  const file = form.elements.file.files[0];
  if (!file) return;
  element("file-name").textContent = file.name;
  element("file-size").textContent = size(file.size);
}

if (form) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    stopper = new AbortController();
    element("problem").hidden = true;
    setBusy(true);
    element("stop").focus();
    try {
      const batch = await start(stopper.signal);
      stopper = null;
      location.assign(form.dataset.batches + batch.id);
    } catch (error) {
      Object.assign(element("problem"), { textContent: error.message, hidden: stopper.signal.aborted });
      stopper.abort(); // the other parts
      stopper = null;
      setBusy(false);
      element("start").focus();
    }
  });
  form.elements.file.addEventListener("change", showFile);
  element("stop").addEventListener("click", () => stopper?.abort());
  addEventListener("beforeunload", (event) => stopper && event.preventDefault());
  // A file may be dropped anywhere on the page.
  addEventListener("dragover", (event) => {
    event.preventDefault();
    form.classList.add("dragging");
  });
  addEventListener("dragleave", () => form.classList.remove("dragging"));
  addEventListener("drop", (event) => {
    event.preventDefault();
    form.classList.remove("dragging");
    const { files } = event.dataTransfer;
    if (stopper || !files.length) return;
    Object.assign(element("problem"), { textContent: "A batch has one file. Drop one at a time.", hidden: files.length === 1 });
    if (files.length > 1) return;
    form.elements.file.files = files;
    showFile();
  });
  showFile();
  setBusy(false); // the button waits for this script
}
