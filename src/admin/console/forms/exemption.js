// Exempting a descriptor from all limits, and ending that.

import { descriptorPath, remove, send } from '../core/api.js';
import { openForm } from './dialog.js';
import { expiry } from './fields.js';

/** `present` is the exemption that is being changed, if there is one. */
export function openExemptionForm(subject, present) {
  const end = expiry(present, '1h');
  openForm({
    title: present ? 'Change the exemption' : 'Exempt', subject, verb: present ? 'Save' : 'Exempt',
    about: 'No limit applies to a request that has a descriptor with all of these entries. Its usage is still metered.',
    reason: present?.reason,
    fields: end.field,
    submit: (values, reason) => send('PUT', descriptorPath('exemptions', subject), { ...end.read(values), reason }),
    done: `${subject.descriptor} is exempt.`,
  });
}

export const openEndExemptionForm = subject => openForm({
  title: 'End the exemption', subject, verb: 'End', about: 'Its limits apply again.',
  submit: (_, reason) => remove(descriptorPath('exemptions', subject), reason),
  done: `${subject.descriptor} is no longer exempt.`,
});
