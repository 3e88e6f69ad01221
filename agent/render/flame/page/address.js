// Keeps what the page shows in its address, so that reloading, sharing, Back and Forward work.

/**
 * @typedef {object} State
 * @property {string} view
 * @property {number} width An event; from their count on, that event in the base.
 * @property {?number} colour An index of a colouring, or null for the usual one.
 * @property {string} search
 * @property {number[]} zoom The names that lead to the zoomed frame.
 * @property {?number} inspected The name of the function in the panel.
 * @property {?TimeRange} range
 * @property {?Order} order Of the table of functions.
 */

const VIEWS = ['graph', 'bottom-up', 'functions'];

/** @returns {State} What the address lacks, or has wrong, is as at the start. */
function readAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  /** @type {(key: string, count: number) => ?number} */
  const index = (key, count) => {
    const text = fields.get(key) || '';
    return /^\d+$/.test(text) && +text < count ? +text : null;
  };
  /** @type {(key: string) => number} */
  const step = (key) =>
      (timeline ? Math.round(parseFloat(fields.get(key) || '') / timeline.stepSeconds) : NaN);
  const range = {from: step('from'), to: Math.min(step('to'), timeline ? timeline.count : 0)};
  const width = index('size', data.events.length * (hasBase ? 2 : 1));
  const column = index('sort', Infinity);
  const inspected = data.names.indexOf(fields.get('function') || '\0');
  return {
    view: VIEWS.find((view) => view === fields.get('view')) || VIEWS[0],
    width: width === null ? data.width : width,
    colour: index('colour', Infinity),
    search: fields.get('search') || '',
    zoom: (fields.get('zoom') || '').split('.').filter(Boolean).map(Number),
    inspected: inspected < 0 ? null : inspected,
    range: range.from >= 0 && range.from < range.to ? range : null,
    order: column === null ? null : {column, descending: !fields.has('ascending')},
  };
}

/** @type {(state: State, replaces: boolean) => void} */
function writeAddress({view, width, colour, search, zoom, inspected, range, order}, replaces) {
  const stepSeconds = timeline ? timeline.stepSeconds : 0;
  const fields = Object
                     .entries({
                       view: view === VIEWS[0] ? null : view,
                       size: width === data.width ? null : width,
                       colour,
                       search: search || null,
                       zoom: zoom.join('.') || null,
                       function: inspected === null ? null : data.names[inspected],
                       from: range && secondsText(range.from * stepSeconds),
                       to: range && secondsText(range.to * stepSeconds),
                       sort: order && order.column,
                       ascending: order && !order.descending ? 1 : null,
                     })
                     .filter(([, value]) => value !== null);
  const hash = `#${new URLSearchParams(fields.map(([key, value]) => [key, String(value)]))}`;
  if (hash === (location.hash || '#')) return;
  // Unlike the history's own functions, these are not limited in their rate.
  if (replaces)
    location.replace(hash);
  else
    location.hash = hash;
}
