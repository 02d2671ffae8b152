// Starts Swagger UI at /docs. Its requests carry the dashboard's cookie, or the key given under Authorize.

window.SwaggerUIBundle({
  url: "/openapi.json",
  dom_id: "#reference",
  deepLinking: true,
  tryItOutEnabled: true,
  defaultModelsExpandDepth: 0,
  // The viewer sends a form's blank fields too.
  requestInterceptor(request) {
    if (request.body instanceof FormData)
      for (const [name, value] of [...request.body]) if (value === "") request.body.delete(name);
    return request;
  },
  // Its default is a service on the internet.
  validatorUrl: null,
});
