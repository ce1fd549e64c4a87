// A scrolling list of lines with one tab stop. Only those near the marked line are in the document.

const REACH = 400; // lines drawn on each side of the marked one, and added by each "Show" button

class Lines {
  /** `draw` makes a row's element. `onPick` gets the row and the click or key that picked it. */
  constructor(node, label, draw, onPick = () => {}) {
    Object.assign(this, { node, draw, rows: [], from: 0, to: 0, marked: 0 });
    this.list = element("div", { role: "listbox", tabindex: 0, "aria-label": label });
    this.earlier = element("button.more", { onclick: () => this.show(this.from - REACH, this.to) });
    this.later = element("button.more", { onclick: () => this.show(this.from, this.to + REACH) });
    node.classList.add("lines");
    fill(node, [this.earlier, this.list, this.later]);

    this.list.addEventListener("click", (event) => {
      const row = event.target.closest("[role=option]");
      if (!row || !getSelection().isCollapsed) return;
      this.mark(Number(row.dataset.at));
      onPick(this.rows[this.marked], event);
    });
    this.list.addEventListener("keydown", (event) => {
      if (!this.rows.length) return;
      const to = moved(event, this.marked, this.rows.length, {
        ArrowUp: -1,
        ArrowDown: 1,
        PageUp: -20,
        PageDown: 20,
      });
      if (to !== undefined) this.mark(to);
      if (to !== undefined || event.key === "Enter") onPick(this.rows[this.marked], event);
    });
  }

  set(rows, marked) {
    Object.assign(this, { rows, marked });
    this.show(marked - REACH, marked + REACH);
    if (rows.length) this.mark(marked);
  }

  show(from, to) {
    [this.from, this.to] = [Math.max(0, from), Math.min(this.rows.length, to)];
    const nodes = this.rows.slice(this.from, this.to).map((row, offset) => {
      const node = this.draw(row);
      node.dataset.at = this.from + offset;
      node.id = `${this.node.id}-${node.dataset.at}`;
      node.setAttribute("role", "option");
      node.setAttribute("aria-selected", this.from + offset === this.marked);
      return node;
    });
    fill(this.list, nodes);
    const offer = (button, count, word) =>
      Object.assign(button, { hidden: !count, textContent: `Show more (${counted(count, `${word} line`)})` });
    offer(this.earlier, this.from, "earlier");
    offer(this.later, this.rows.length - this.to, "later");
  }

  mark(at) {
    if (at < this.from || at >= this.to) this.show(at - REACH, at + REACH);
    this.list.children[this.marked - this.from]?.setAttribute("aria-selected", false);
    const row = this.list.children[(this.marked = at) - this.from];
    row.setAttribute("aria-selected", true);
    this.list.setAttribute("aria-activedescendant", row.id);
    // Not scrollIntoView, which would move the whole page too.
    const [top, height] = [row.offsetTop - this.node.scrollTop, this.node.clientHeight];
    if (top < 0 || top + Math.min(row.offsetHeight, height / 2) > height)
      this.node.scrollTop += top - height / 3;
  }
}
