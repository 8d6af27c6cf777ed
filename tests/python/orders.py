"""A seeded log to ask questions of."""

import json
import random
from datetime import UTC, datetime, timedelta

EVENTS = 45_000
START = datetime(2026, 1, 1, tzinfo=UTC)
TYPES = ["Placed", "Paid", "Shipped", "Returned", "Rare"]
CATEGORIES = ["order", "cart", "gift_card"]
TAGS = ["vip", "eu", "rush", "b2b"]
COUNTRIES = ["NO", "DE", "Côte d'Ivoire", 'a "quoted" \\ one', None]


def event(chance, number):
    stream = f"{chance.choice(CATEGORIES)}-{chance.randrange(400)}" if chance.random() < 0.98 else "plain"
    items = [{"sku": f"s{chance.randrange(30)}", "quantity": chance.randint(1, 5)} for _ in range(number % 4)]
    # Some come days late, and some are at the very start of a day or a second.
    late = timedelta(days=chance.randrange(9)) if chance.random() < 0.002 else timedelta()
    time = START + timedelta(minutes=number, microseconds=chance.choice([0, 0, 1, 999_999])) - late
    made = {
        "stream": stream,
        "type": chance.choices(TYPES, [40, 30, 20, 10, 0.1])[0],
        "time": time.isoformat(),
        "data": {
            "total": chance.randrange(100_000) / 100,
            "items": items,
            "to": {"country": chance.choice(COUNTRIES)},
        },
        "tags": [tag for tag in TAGS if chance.random() < 0.15],
    }
    return made | ({"correlation": f"c{chance.randrange(3000)}"} if chance.random() < 0.8 else {})


def load(annals):
    chance = random.Random(1)
    for start in range(0, EVENTS, 1500):
        annals.append(*[event(chance, number) for number in range(start, start + 1500)])
    assert annals.send("/v1/streams/order-1", method="DELETE")[0] in (200, 204)
    assert annals.send("/v1/streams/cart-2?tombstone=true", method="DELETE")[0] in (200, 204)
    assert (
        annals.send("/v1/streams/plain/metadata", json.dumps({"$maxCount": 7}).encode(), method="PUT")[0]
        == 200
    )
