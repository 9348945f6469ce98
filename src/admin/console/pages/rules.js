// The rules in force. The node sorts and filters them, so the page is as quick with a great many.

import { counted, exact } from '../core/format.js';
import { watch } from '../core/live.js';
import { onlyDomain } from '../core/view.js';
import { card, filterBox, footer, heading, loaded } from '../parts/page.js';
import { ruleTable } from '../parts/rule-table.js';

const MAX_RULES = 100;

export function rulesPage({ contains }) {
  const found = watch('rules', { scope: 'fleet', domain: onlyDomain(), contains, limit: MAX_RULES }, { seconds: 2 });
  const title = found.answer ? counted(found.answer.matching, 'rule') : 'Rules';
  return [
    heading({ title: 'Rules', below: 'The most refused come first, and then the busiest. Totals are since the nodes started.' }),
    card({ id: 'rules', title, actions: filterBox('contains', 'Filter rules') },
      loaded(found, ({ rules, matching }) => [
        ruleTable(rules, contains ? 'No rule matches the filter.' : 'No rules have loaded.'),
        matching > rules.length && footer(`${exact(matching - rules.length)} more are not shown. Filter to find one.`),
      ])),
  ];
}
