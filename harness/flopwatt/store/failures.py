"""Turns obstore's errors into a cause and a remedy.

Their text is never shown, since it can hold signed URLs and whatever the server echoed.
"""

import os
import re

from flopwatt.schema.errors import UserError
from flopwatt.store.credentials.login import Login


class StoreError(UserError):
    """A store refused, or could not be reached. Commands exit 1."""

    status = 1


def is_missing_bucket(error: Exception) -> bool:
    return re.search("NoSuchBucket|ContainerNotFound", str(error)) is not None


def explain_folder(error: Exception, url: str, action: str) -> StoreError:
    number = re.search(r"os error (\d+)|code: (\d+)", str(error))
    reason = os.strerror(int(number[1] or number[2])) if number else type(error).__name__
    if isinstance(error, OSError) and error.strerror:
        reason = error.strerror
    return StoreError(
        f"Cannot {action} the folder {url}: {reason}.",
        "Check its permissions and free space, and that its file system has hard links.",
    )


def explain(error: Exception, url: str, action: str, login: Login) -> StoreError:
    # Remove URLs, so that a bucket's name or a key is not mistaken for an error code.
    text = re.sub(r"https?://\S+", "", str(error))
    code = match[1] if (match := re.search(r"<Code>([A-Za-z]{1,50})</Code>", text)) else None
    status = int(match[1]) if (match := re.search(r"status code: (\d{3})", text)) else None
    answer = " ".join(str(part) for part in (status, code) if part) or type(error).__name__
    server = f"the server at {login.endpoint}" if login.endpoint else "the server"
    if re.search("TokenRequest|token request|Metadata|AzureCli", text):
        return StoreError(
            f"Cannot get a token for {url} from {login.origin}.",
            "Check that the identity exists, may be used from here and has not expired.",
        )
    if is_missing_bucket(error) or status == 404:
        return StoreError(
            f"The bucket of {url} does not exist on {server}.",
            "Check its name and the endpoint, or create it: flopwatt makes no buckets.",
        )
    if code == "RequestTimeTooSkewed":
        return StoreError(f"{url} refused this machine's time.", "Set the clock, and try again.")
    if code in ("AuthorizationHeaderMalformed", "PermanentRedirect") or "without LOCATION" in text:
        return StoreError(f"{url} is in another region.", "Set AWS_REGION to the bucket's region.")
    if status in (401, 403) or code in ("ExpiredToken", "InvalidToken", "InvalidTokenId"):
        if login.origin == "--anonymous":
            return StoreError(
                f"{url} is not public ({answer}).", "Leave out --anonymous, and set credentials."
            )
        return StoreError(
            f"{url} refused the credentials from {login.origin} ({answer}).",
            f"Check that they are right, have not expired, and may {action} it.",
        )
    if status is not None:
        busy = status >= 500 or status in (408, 429)
        return StoreError(
            f"Cannot {action} {url}: {server} {'kept answering' if busy else 'answered'} {answer}.",
            "Try again later."
            if busy
            else "Check the endpoint, the region and the bucket's rules.",
        )
    if re.search("EmptySegment|BadSegment", text):
        return StoreError(
            f"{url} holds an object whose key has `//`, `..` or a control character.",
            "Remove that object, or give flopwatt a prefix of its own.",
        )
    if re.search("certificate", text, re.IGNORECASE):
        return StoreError(
            f"Cannot {action} {url}: the certificate of {server} is not trusted.",
            "Set SSL_CERT_FILE to the certificate of the authority that signed it.",
        )
    if re.search("TimedOut|Timeout|timed out", text):
        what = "did not answer in time"
    elif re.search("error sending request|HttpError", text):
        what = "cannot be reached"
    else:
        what = f"gave an answer that is not understood ({answer})"
    return StoreError(
        f"Cannot {action} {url}: {server} {what}.",
        "Check the endpoint, the network and that the server is running, then try again.",
    )
