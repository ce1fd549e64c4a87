// The parts that are tables: cache breaks, requests, files, messages and other agents.

const STATUSES = ["skipped", "cut", "deferred", "loaded"]; // what needs attention comes first

function folded(title, draw) {
  const node = text("details", text("summary", title));
  node.addEventListener("toggle", () => node.append(draw()), { once: true });
  return node;
}

function drawLedgers(choose, prompt) {
  const { requests } = data;
  const places = new Map(requests.map((request, at) => [request, at]));
  const jump = (request, label = request.label) => link(label, () => choose(places.get(request)));
  const columns = ["Input#", "From cache#", "Output#", "Cost#"];
  const figures = (some) => {
    const { input, cached, output, cost } = totalsOf(some);
    return input || output
      ? [number(input), percent(cached, input), number(output), dollars(cost)]
      : columns.map(() => "–");
  };

  const broken = requests.filter((request) => request.cacheBreak);
  function blame(request) {
    const { cause, tokens } = request.cacheBreak;
    const show = () => {
      choose(places.get(request));
      prompt.goToNamed(cause);
    };
    return [link(request.label, show), link(cause, show), number(tokens)];
  }
  fill(find("#breaks"), [
    broken.length && table(["Request", "Why the cache broke", "Tokens lost#"], broken, blame, 5),
  ]);
  const news = requests.filter((request) => request.arrivals);
  const arrival = (request) => [jump(request), request.arrivals.join("; ")];
  fill(find("#arrivals"), [news.length && table(["Request", "New instructions"], news, arrival, 5)]);

  const threads = new Map(requests.map((request) => [request.thread, []]));
  for (const request of requests) threads.get(request.thread).push(request);
  const thread = (own) => [
    jump(own.at(-1), own[0].thread ?? "the conversation"),
    number(own.length),
    ...figures(own),
  ];
  const each = (request) => [jump(request), clock(request.time), request.model, ...figures([request]), events(request)];
  fill(find("#ledgers"), [
    threads.size > 1 &&
      folded("The conversation, subagents and side requests", () =>
        table(["Thread", "Requests#", ...columns], [...threads.values()], thread),
      ),
    folded(`${counted(requests.length, "request")} as a table`, () =>
      table(["Request", "Time", "Model", ...columns, "Events"], requests, each),
    ),
  ]);
}

function drawStatuses(view, opener) {
  const statuses = view.statuses.toSorted((a, b) => STATUSES.indexOf(a.status) - STATUSES.indexOf(b.status));
  const sources = new Map(
    view.sources.filter(({ origin }) => origin.isFile).map((source) => [source.origin.name, source]),
  );
  const filters = find("#filters");
  const having = (status) => statuses.filter((file) => status === "all" || file.status === status);

  function cells(file) {
    const { status, path, kind, tokens } = file;
    const { origin, bytes } = sources.get(path) ?? {};
    const open = opener(origin);
    const later = status === "deferred" && tokens && text("span.soft.problem", `+${number(tokens)} on arrival`);
    return [
      badge(status),
      text("code", open ? link(path, open) : path),
      kind,
      [bytes ? number(tokensIn(bytes)) : !later && "–", later],
      whyOf(file),
    ];
  }
  function filter(status) {
    filters.dataset.status = status;
    for (const button of filters.children) button.setAttribute("aria-pressed", button.value === status);
    const none = text("p.soft", "No instruction files were found for this request.");
    fill(find("#statuses"), [
      statuses.length ? table(["Status", "File", "Kind", "Tokens#", "Why"], having(status), cells) : none,
    ]);
  }

  const offered = ["all", ...STATUSES].filter((status) => having(status).length);
  const button = (value) =>
    element(
      "button",
      { value, onclick: () => filter(value) },
      `${value} `,
      text("b", number(having(value).length)),
    );
  fill(filters, offered.map(button));
  filter(offered.includes(filters.dataset.status) ? filters.dataset.status : "all");
}

function drawNotes(view) {
  const cells = ([at, { role, brief, sizes }]) => [
    number(at + 1),
    text(role === "error" ? "span.warn" : "span.role", role),
    brief,
    number(tokensIn(sum(sizes, ([, bytes]) => bytes))),
  ];
  fill(find("#notes"), [
    table(
      ["No.#", "From", "Start of the message", "Tokens#"],
      [...view.notes.entries()].reverse(),
      cells,
      12,
    ),
  ]);
}

function drawComparison({ agents, files, findings, notes }) {
  const heading = ({ title, version }) =>
    text("span", title, text("small", version ?? "from its docs, not recorded"));
  const reason = element("div", { id: "reason", "aria-live": "polite" });
  const reasonRow = text("tr.reason", element("td", { colspan: agents.length + 1 }, reason));
  function explain(button, ...words) {
    grid.querySelector("[aria-pressed=true]")?.setAttribute("aria-pressed", false);
    button.setAttribute("aria-pressed", true);
    button.closest("tr").after(reasonRow);
    fill(reason, words);
    reason.style.maxWidth = `${find("#grid").clientWidth - 8}px`; // a wide table scrolls under it
    reasonRow.scrollIntoView({ block: "nearest" });
  }
  const cell =
    (path) =>
    ([word, why], at) => {
      const onclick = ({ target }) =>
        explain(target, text("strong", `${agents[at].title}, ${path}`), text("span", dotted(word, why)));
      return element(`button.badge.${word}`, { title: why, "aria-pressed": false, onclick }, word);
    };
  const grid = table(["File", ...agents.map(heading)], files, ([path, cells]) => [
    text("code", path),
    ...cells.map(cell(path)),
  ]);
  const total = (title, field) =>
    text(
      "tr",
      text("th", title),
      agents.map((agent) => element("td", { "data-label": agent.title }, number(agent[field]))),
    );
  grid
    .querySelector("table")
    .append(text("tfoot", total("Tokens at the start", "tokens"), total("Tokens later, at most", "later_tokens")));
  fill(find("#grid"), [files.length ? grid : text("p.soft", "No agent finds an instruction file here.")]);

  const finding = ([severity, message, remedy]) => [badge(severity), message, text("span.soft", remedy)];
  fill(find("#findings"), [
    findings.length && table(["Finding", "What matters", "What would mend it"], findings, finding, 12),
    ...notes.map((note) => text("p.soft", note)),
  ]);
}

/** The tables that extensions add, each in a section of its own. */
function drawExtras(extras, choose) {
  const jump = (at) =>
    link(data.requests[at].label, () => {
      choose(at);
      find("#requests").scrollIntoView();
    });
  const linked = (cell) => withRequests(cell).map((part) => (Number.isInteger(part) ? jump(part) : part));
  const sections = extras.map(({ title, note, columns, rows }, at) =>
    element(
      "section.extra",
      { id: `extra-${at}`, "data-name": title },
      text("div.head", text("h2", title), note && text("p.soft", note)),
      rows.length && table(columns.map((column) => text("span", column)), rows, (row) => row.map(linked)),
    ),
  );
  find("footer").before(...sections);
}
