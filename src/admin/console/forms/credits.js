// Adding prepaid credits to a client's balance.

import { send, withQuery } from '../core/api.js';
import { descriptorOfClient } from '../core/descriptor.js';
import { domainNamed } from '../core/session.js';
import { openForm } from './dialog.js';
import { field } from './fields.js';

export const creditsPath = client => `clients/${encodeURIComponent(client)}/credits`;

export function openCreditsForm({ domain, client }, limit) {
  // An id counts once, so sending this form again after a timeout adds nothing twice.
  const ownId = `console-${crypto.getRandomValues(new Uint32Array(2)).reduce((id, part) => id + part.toString(36), '')}`;
  openForm({
    title: 'Add credits', verb: 'Add', subject: { domain, descriptor: descriptorOfClient(domainNamed(domain), client) },
    about: `They are spent when the allowance of the limit “${limit.name}” has run out, and never expire.`,
    fields: () => [
      field(`Amount, in ${limit.counts ?? 'requests'}`, { name: 'amount', type: 'number', required: true },
        { hint: 'A negative amount takes credits away.' }),
      field('Id', { name: 'id', placeholder: ownId }, { hint: 'Such as the invoice’s number.' }),
    ],
    submit: ({ amount, id }, reason) =>
      send('POST', withQuery(creditsPath(client), { domain }), { limit: limit.name, amount: Number(amount), id: id || ownId, reason }),
    done: `The credits of ${client} are saved.`,
  });
}
