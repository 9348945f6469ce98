// The view, which is a page with its parameters. The URL holds all of it, as in `#/rule?rule=shop.client&range=1h`.

import { withQuery } from './api.js';
import { redraw } from './live.js';

export function currentView() {
  const [page, query] = location.hash.replace(/^#\/?/, '').split(/\?(.*)/);
  return { ...Object.fromEntries(new URLSearchParams(query)), page };
}

/** The domain that every page is narrowed to, if one is chosen. Every link keeps it. */
export const onlyDomain = () => currentView().only;

export const linkTo = (page, parameters) => withQuery(`#/${page}`, { only: onlyDomain(), ...parameters });

/** A link to this view with some parameters changed. `null` removes one. */
export function linkWith(changes) {
  const { page, ...parameters } = currentView();
  return linkTo(page, { ...parameters, ...changes });
}

export function go(link) {
  location.hash = link;
}

/** Changes parameters without a step in the browser's history, as while a filter is typed. */
export function amendView(changes) {
  history.replaceState(null, '', linkWith(changes));
  redraw();
}
