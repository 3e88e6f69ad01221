// Ties the controls to the state in the address, and the state to the views.

class Page {
  constructor() {
    this.view = /** @type {HTMLSelectElement} */ (element('view'));
    this.width = /** @type {HTMLSelectElement} */ (element('width'));
    this.colour = /** @type {HTMLSelectElement} */ (element('colour'));
    this.search = /** @type {HTMLInputElement} */ (element('search'));
    this.state = readAddress();
    weighPaths(this.state.range);
    this.colourings = makeColourings();
    this.graph = new Graph({
      zoom: (frame) => this.go({zoom: frame.trail, inspected: this.nameToInspect(frame)}),
      select: () => this.go({inspected: this.nameToInspect(this.graph.selected)}, true),
      draw: () => this.showPlaces(),
    });
    this.panel = new Panel((inspected) => this.go({inspected}));
    this.strip = timeline && new Strip(timeline, (range) => this.go({range}));
    /** @type {?FunctionTable} */
    this.table = null;
    /** @type {?Matches} */
    this.matches = null;

    document.title = element('title').textContent = data.title;
    Object.assign(
        element('base'),
        {hidden: !hasBase, textContent: `Compared with the base: ${data.baseTitle}`});
    element('header').textContent = data.header.join('\n');
    for (const warning of data.warnings) append(element('warnings'), 'li', `⚠ ${warning}`);
    for (const {name} of data.events) append(this.width, 'option', name);
    for (const {name} of hasBase ? data.events : [])
      append(this.width, 'option', `${name} in the base`);
    for (const {name} of this.colourings) append(this.colour, 'option', name);
    document.documentElement.classList.toggle(
        'dark', matchMedia('(prefers-color-scheme: dark)').matches);
    this.listen();
    this.show(null);
    this.mainView.focus({preventScroll: true});
  }

  get event() {
    return this.state.width % data.events.length;
  }

  get showsTable() {
    return this.state.view === 'functions';
  }

  get mainView() {
    return element(this.showsTable ? 'functions' : 'scroller');
  }

  /** The name that the footer's buttons are about, or -1. */
  get chosenName() {
    if (this.state.inspected !== null) return this.state.inspected;
    return this.showsTable ? -1 : this.graph.selected.name;
  }

  /**
   * An open panel follows the selection.
   * @param {Frame} frame
   */
  nameToInspect(frame) {
    return this.state.inspected === null || frame.name < 0 ? this.state.inspected : frame.name;
  }

  /**
   * @param {Partial<State>} changes @param {boolean} replaces Whether Back skips the state before.
   */
  go(changes, replaces = false) {
    const before = this.state;
    this.state = {...before, ...changes};
    writeAddress(this.state, replaces);
    this.show(before);
  }

  listen() {
    addEventListener('hashchange', () => {
      const before = this.state;
      this.state = readAddress();
      this.show(before);
    });
    addEventListener('pageshow', () => this.showControls());
    addEventListener('keydown', (event) => this.onKey(event));
    this.view.addEventListener('change', () => {
      const staysUpright = this.view.value !== 'bottom-up' && this.state.view !== 'bottom-up';
      this.go({view: this.view.value, zoom: staysUpright ? this.state.zoom : []});
    });
    this.width.addEventListener(
        'change', () => this.go({width: this.width.selectedIndex, order: null}));
    this.colour.addEventListener('change', () => this.go({colour: this.colour.selectedIndex}));
    this.search.addEventListener(
        'input', () => this.go({search: this.search.value}, this.state.search !== ''));
    const clicks = {
      'reset': () => this.go({zoom: []}),
      'next': () => this.visitMatch(1),
      'previous': () => this.visitMatch(-1),
      'copy': () => this.copyName(),
      'inspect': () => this.go({
        inspected: this.state.inspected === null && this.chosenName >= 0 ? this.chosenName : null
      }),
      'about-button': () =>
          element('about-button')
              .setAttribute('aria-expanded', String(!element('about').toggleAttribute('hidden'))),
      'theme': () => {
        document.documentElement.classList.toggle('dark');
        this.graph.draw();
        if (this.strip) this.strip.draw();
      },
    };
    for (const [id, action] of Object.entries(clicks))
      element(id).addEventListener('click', action);
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const {key, target} = event;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (target === this.search) {
      if (key === 'Enter') this.visitMatch(event.shiftKey ? -1 : 1);
      if (key === 'Escape' || key === 'ArrowDown')
        setTimeout(() => this.mainView.focus({preventScroll: true}));
      return;
    }
    /** @type {(select: HTMLSelectElement, index: number) => void} */
    const choose = (select, index) => {
      select.selectedIndex = index % select.length;
      select.dispatchEvent(new Event('change'));
    };
    /** @type {Record<string, () => void>} */
    const actions = {
      '/': () => this.search.select(),
      'w': () => choose(this.width, this.width.selectedIndex + 1),
      'c': () => choose(this.colour, this.colour.selectedIndex + 1),
      'i': () => choose(this.view, this.view.selectedIndex === 1 ? 0 : 1),
      'h': () => choose(this.view, this.view.selectedIndex === 2 ? 0 : 2),
      't': () => element('theme').click(),
      's': () => element('inspect').click(),
      'y': () => this.copyName(),
      'n': () => this.visitMatch(1),
      'N': () => this.visitMatch(-1),
      'Escape': () =>
          this.go(this.state.zoom.length && !this.showsTable ? {zoom: []} : {inspected: null}),
    };
    if (target instanceof HTMLSelectElement && key !== '/') return;
    if (key in actions) {
      event.preventDefault();
      actions[key]();
    } else if (
        !this.showsTable && (target === this.mainView || key.startsWith('Arrow')) &&
        !element('panel').contains(/** @type {Node} */ (target))) {
      this.mainView.focus({preventScroll: true});
      this.graph.onKey(event);
    }
  }

  copyName() {
    if (this.chosenName < 0) return;
    const name = data.names[this.chosenName];
    // Unlike the clipboard's own interface, this also works in a page that is served without TLS.
    document.addEventListener('copy', (event) => {
      if (event.clipboardData) event.clipboardData.setData('text/plain', name);
      event.preventDefault();
      element('copy').textContent = 'Copied';
    }, {once: true});
    document.execCommand('copy');
  }

  /**
   * Zooms only if the match is too narrow to read, or is outside the zoomed frame.
   * @param {number} by
   */
  visitMatch(by) {
    const READABLE_WIDTH = 40;
    const {graph, matches} = this;
    if (!matches || !matches.places.length || this.showsTable) return;
    const match = graph.root.follow(matches.step(by));
    const box = graph.boxOf(match);
    if (!box || box.width < READABLE_WIDTH) {
      let around = match;
      const mostValue = (match.sum(graph.slot) * graph.scroller.clientWidth) / READABLE_WIDTH / 2;
      while (around.parent && around.parent.sum(graph.slot) <= mostValue) around = around.parent;
      this.go({zoom: around.trail});
    }
    graph.select(match);
  }

  /**
   * Redoes only what has changed.
   * @param {?State} before
   */
  show(before) {
    const {state, graph} = this;
    /** @type {(...keys: (keyof State)[]) => boolean} */
    const changed = (...keys) =>
        !before || keys.some((key) => JSON.stringify(before[key]) !== JSON.stringify(state[key]));
    const focusedId = document.activeElement ? document.activeElement.id : '';
    if (before && changed('range')) {
      weighPaths(state.range);
      this.colourings = makeColourings();
      this.table = null;
    }
    const inverted = state.view === 'bottom-up';
    if ((before && changed('range')) || inverted !== graph.root.inverted)
      graph.root = Frame.root(inverted);
    graph.slot = this.event * slotsPerEvent + (state.width === this.event ? NOW : BASE);
    graph.colouring = this.colourings[this.colourIndex];
    if (changed('search', 'range', 'view', 'width')) this.runSearch();
    if (this.strip && changed('search', 'range', 'width'))
      this.strip.show(state.range, this.event, graph.found);
    this.showControls();
    if (state.inspected !== null && changed('inspected', 'range', 'width'))
      this.panel.show(state.inspected, this.event);
    if (this.showsTable && changed('search', 'range', 'view', 'width', 'order')) this.showTable();
    if (!this.showsTable && changed('search', 'range', 'view', 'width', 'colour', 'zoom'))
      graph.zoomTo(graph.root.follow(state.zoom));
    if (this.showsTable) graph.details.hide();
    this.showStatus();
    // What had the focus may have been hidden or made anew.
    const active = /** @type {?HTMLElement} */ (document.activeElement);
    if (active && active !== document.body && active.offsetParent) return;
    const same = document.getElementById(focusedId);
    (same && same.offsetParent ? same : this.mainView).focus({preventScroll: true});
  }

  get colourIndex() {
    const {colour} = this.state;
    return colour !== null && colour < this.colourings.length ?
        colour :
        firstColouringFor(hasBase ? this.event : data.width);
  }

  showControls() {
    const {state, graph} = this;
    this.view.value = state.view;
    this.width.selectedIndex = state.width;
    this.colour.selectedIndex = this.colourIndex;
    if (this.search.value !== state.search) this.search.value = state.search;
    graph.scroller.hidden = element('key').hidden = element('reset').hidden = this.showsTable;
    element('previous').hidden = element('next').hidden = element('places').hidden =
        this.showsTable;
    element('functions').hidden = !this.showsTable;
    element('panel').hidden = state.inspected === null;
    element('legend').textContent = '';
    for (const [colour, label] of graph.colouring.legend)
      append(element('legend'), 'li', label).style.background = colour;
    element('legend-note').textContent = graph.colouring.note;
  }

  showTable() {
    this.table = this.table ||
        new FunctionTable((order) => this.go({order}), (inspected) => this.go({inspected}));
    this.table.show(this.graph.found, this.state.order, this.event);
  }

  runSearch() {
    const {graph} = this;
    let text = 'not a regular expression';
    try {
      graph.found = findNames(this.state.search);
    } catch (error) {
      graph.found = null;
    }
    this.matches = graph.found && new Matches(graph.found, graph.root.inverted, graph.slot);
    if (this.matches) {
      text = this.matches.value ? `${percent(this.matches.value, whole[graph.slot])} of ${
                                      this.width.options[this.state.width].text}` :
                                  'no match';
    }
    element('found').hidden = !this.state.search.trim();
    element('matches').textContent = text;
  }

  showPlaces() {
    const {matches} = this;
    element('places').textContent =
        matches && matches.value ? matches.describe(this.graph.rowsInSight) : '';
  }

  showStatus() {
    const {selected, slot} = this.graph;
    const value = selected.sum(slot);
    element('reset').setAttribute('aria-disabled', String(!this.state.zoom.length));
    for (const id of ['copy', 'inspect'])
      element(id).setAttribute('aria-disabled', String(this.chosenName < 0));
    element('inspect').setAttribute('aria-pressed', String(this.state.inspected !== null));
    element('copy').textContent = 'Copy name';
    const hint = `Click a box to zoom; those below it ${
        selected.inverted ? 'call it' : 'are what it calls'}.`;
    element('status').textContent = this.showsTable ?
        'Click a function for its callers and its source, or a heading to sort.' :
        `${selected.label}: ${amount(value, data.events[this.event])} of ${this.width.value} ` +
            `(${percent(value, whole[slot])}). ${selected.parent ? '' : hint}`;
  }
}

new Page();
