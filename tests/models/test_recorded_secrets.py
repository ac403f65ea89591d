import base64
import json

from regraft.files import File
from regraft.models.relay import recordings

KEY = "ghp_" + "a8Fk29LmQz7Xc41VbN0pRt5YwE3uIo6SdGhJ"


def test_a_browsers_export_is_replayed_without_its_secrets():
    url, sent = "https://shop.example/login", '{"user": "ana", "password": "hunter2-x9"}'
    body = base64.b64encode(f'{{"plan": "gold", "key": "{KEY}"}}'.encode()).decode()
    cookie = [{"name": "Cookie", "value": "session=letmein"}]
    entry = {
        "request": {"method": "POST", "url": url, "headers": cookie, "postData": {"text": sent}},
        "response": {
            "status": 200,
            "headers": cookie,
            "content": {"text": body, "encoding": "base64"},
        },
    }
    tree = recordings.redacted({"a.har": File(json.dumps({"log": {"entries": [entry]}}).encode())})
    assert b"letmein" not in tree["a.har"].data and b"hunter2" not in tree["a.har"].data
    found = recordings.load(tree)
    (reply,) = next(found[k] for k in recordings.keys("POST", url, sent.encode()) if k in found)
    assert json.loads(reply.body) == {"plan": "gold", "key": "[REDACTED]"}
