"""Writes pprof files with known counts, without pmuagent's own writer."""


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(*fields):
    return b"".join(varint(tag << 3) + varint(value) if isinstance(value, int)
                    else varint(tag << 3 | 2) + varint(len(value)) + value for tag, value in fields)


def stored_profile(rows, events=("cycles", "instructions"), unsampled=0):
    """One second of a group, as docs/formats.md says. A sample is 1,000 of either."""
    strings = [""]

    def text(string):
        strings.append(string)
        return len(strings) - 1

    names = sorted({name for stack in rows for name in stack.split(";")})
    fields = [(1, message((1, text(event)), (2, text("count")))) for event in events]
    for number, name in enumerate(names, 1):
        fields += [(5, message((1, number), (2, text(name)))), (4, message((1, number), (4, message((1, number)))))]
    for stack, counts in rows.items():
        labels = [message((1, text("samples_of_" + event)), (3, count)) for event, count in zip(events, counts)]
        fields.append((2, message(*[(1, names.index(name) + 1) for name in reversed(stack.split(";"))],
                                  *[(2, 1000 * count) for count in counts], *[(3, label) for label in labels])))
    comments = ["pmuagent format version 1", '#pmuagent run {"duration_ns":1000000000,"target":"a test"}']
    for number, event in enumerate(events):
        meaning = event if event in ("cycles", "instructions", "wait") else "other"
        total = 1000 * sum(counts[number] for counts in rows.values())
        comments += [f'#pmuagent event {{"id":{number},"origin":{number},"name":"{event}","meaning":"{meaning}",'
                     '"status":"ok","has_stacks":true,"duration_ns":1000000000,"total_is_targets":true,'
                     f'"attributed":{total},"unsampled":{unsampled},"total":{total + unsampled},'
                     f'"scaled_total":{total + unsampled}}}',
                     f'#pmuagent column {{"id":{number},"type":"{event}","sum":{total}}}']
    fields += [(13, text(comment)) for comment in comments] + [(14, text(events[0]))]
    return message(*fields, *[(6, string.encode()) for string in strings])
