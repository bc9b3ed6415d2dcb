#!/bin/sh
## The CGI script of the witness's client pod: it calls the Service once, and passes on the answer.
body=$(timeout @SECONDS@ wget -Y off -qO- http://@SERVICE@/ 2>&1) && status=200 || status=502
printf 'Status: %s\r\n\r\n%s' "$status" "$body"
