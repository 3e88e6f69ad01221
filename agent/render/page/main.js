// Ties the controls to the graph and the histogram.

class Page {
  constructor() {
    this.view = /** @type {HTMLSelectElement} */ (element('view'));
    this.width = /** @type {HTMLSelectElement} */ (element('width'));
    this.colour = /** @type {HTMLSelectElement} */ (element('colour'));
    this.search = /** @type {HTMLInputElement} */ (element('search'));
    this.graph = new Graph(() => this.showStatus());
    /** @type {?FunctionTable} */
    this.table = null;

    document.title = element('title').textContent = data.title;
    Object.assign(element('base'), {hidden: !hasBase, textContent: `Base: ${data.baseTitle}`});
    element('header').textContent = data.header.join('\n');
    for (const warning of data.warnings) append(element('warnings'), 'li', `⚠ ${warning}`);
    for (const {name} of data.events) append(this.width, 'option', name);
    for (const {name} of hasBase ? data.events : []) append(this.width, 'option', `${name} in the base`);
    for (const {name} of colourings) append(this.colour, 'option', name);
    this.width.selectedIndex = data.width;
    this.colour.selectedIndex = firstColouringFor(data.width);
    document.documentElement.classList.toggle('dark', matchMedia('(prefers-color-scheme: dark)').matches);
    this.listen();
    this.update();
    this.graph.scroller.focus();
  }

  get event() {
    return this.width.selectedIndex % data.events.length;
  }

  listen() {
    for (const control of [this.view, this.colour]) control.addEventListener('change', () => this.update());
    this.width.addEventListener('change', () => {
      if (this.table) this.table.sortByEvent(this.event);
      if (hasBase && this.colour.selectedIndex < data.events.length) this.colour.selectedIndex = this.event;
      this.update();
    });
    this.search.addEventListener('input', () => this.update());
    element('reset').addEventListener('click', () => this.graph.zoom(this.graph.root));
    element('theme').addEventListener('click', () => {
      document.documentElement.classList.toggle('dark');
      this.graph.draw();
    });
    element('about-button').addEventListener('click', () => {
      element('about-button').setAttribute('aria-expanded', String(!element('about').toggleAttribute('hidden')));
      this.graph.layOut();
    });
    addEventListener('keydown', (event) => this.onKey(event));
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    if (event.target === this.search) {
      if (event.key === 'Enter' || event.key === 'Escape') setTimeout(() => this.graph.scroller.focus());
      return;
    }
    /** @type {(select: HTMLSelectElement, index: number) => void} */
    const choose = (select, index) => {
      select.selectedIndex = index % select.length;
      select.dispatchEvent(new Event('change'));
      this.graph.scroller.focus();
    };
    /** @type {Record<string, () => void>} */
    const actions = {
      '/': () => this.search.select(),
      'w': () => choose(this.width, this.width.selectedIndex + 1),
      'c': () => choose(this.colour, this.colour.selectedIndex + 1),
      'i': () => choose(this.view, this.view.selectedIndex === 1 ? 0 : 1),
      'h': () => choose(this.view, this.view.selectedIndex === 2 ? 0 : 2),
      't': () => element('theme').click(),
      'Escape': () => this.graph.zoom(this.graph.root),
    };
    if (!(event.key in actions) || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.target instanceof HTMLSelectElement && event.key !== '/') return;
    event.preventDefault();
    actions[event.key]();
  }

  update() {
    const {graph} = this;
    const showsTable = this.view.value === 'functions';
    graph.slot = this.event * slotsPerEvent + (this.width.selectedIndex === this.event ? NOW : BASE);
    graph.colouring = colourings[this.colour.selectedIndex];
    graph.details.hide();
    graph.scroller.hidden = showsTable;
    element('functions').hidden = !showsTable;
    this.runSearch();
    this.showLegend(showsTable ? null : graph.colouring);
    if (showsTable) {
      if (!this.table) (this.table = new FunctionTable()).sortByEvent(this.event);
      this.table.show(graph.found);
    } else {
      graph.setInverted(this.view.value === 'callers');
    }
    this.showStatus();
    if (!showsTable) graph.layOut();
  }

  runSearch() {
    const {graph} = this;
    try {
      graph.found = findNames(this.search.value);
      element('matches').textContent = graph.found &&
        `${percent(sumPathsWith(graph.found)[graph.slot], whole[graph.slot])} of ${this.width.value}`;
    } catch (error) {
      graph.found = null;
      element('matches').textContent = 'not a regular expression';
    }
  }

  /** @param {?Colouring} colouring */
  showLegend(colouring) {
    element('legend').textContent = '';
    for (const [colour, label] of colouring ? colouring.legend : []) {
      append(element('legend'), 'li', label).style.background = colour;
    }
    element('legend-note').textContent = colouring && colouring.note;
  }

  showStatus() {
    const {focus, root, slot} = this.graph;
    const value = focus.sum(slot);
    element('reset').toggleAttribute('disabled', focus === root);
    element('status').textContent =
      `${focus.label}: ${amount(value, data.events[this.event])} of ${this.width.value} ` +
      `(${percent(value, whole[slot])}). ${root.inverted ? 'Callers' : 'Callees'} are below; click a frame to zoom.`;
  }
}

new Page();
