## Answers one HTTP request. It reads only once, so that a request can be neither long nor slow.
name=$(timeout 5 dd bs=4096 count=1 status=none | sed -n '1s|^GET /\([0-9a-f]\{64\}\) .*|\1|p')
[ -f "$name" ] || { printf 'HTTP/1.0 404 Not Found\r\n\r\n'; exit; }
printf 'HTTP/1.0 200 OK\r\n\r\n'
exec cat "$name"
