// supergateway has no option for its address, and would serve every network with no authentication.
import { Server } from "node:http";

const listen = Server.prototype.listen;
Server.prototype.listen = function (port, whenListening) {
  return listen.call(this, port, "127.0.0.1", whenListening);
};
